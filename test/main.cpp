#include "test/support/peer.h"

int main(int argc, char** argv)
{
    return ucxze::test::run_tests(argc, argv);
}
