#include "test/tags.h"

#include <gtest/gtest.h>

int main(int argc, char** argv)
{
    testing::InitGoogleTest(&argc, argv);
    return ucxze::test::run_tagged_tests();
}
