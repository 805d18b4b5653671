#include "test/mpi/ranks.h"

int main(int argc, char** argv)
{
    using namespace ucxze::test;
    set_test_variables();
    int provided = 0;
    MPI_Init_thread(&argc, &argv,
                    variable("TEST_MPI_THREADS") == "y" ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE,
                    &provided);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    start_seeds_at(rank);
    GTEST_FLAG_SET(brief, rank != 0);
    const int status = run_tests(argc, argv);
    MPI_Finalize(); // the plugin reports its leaks here
    // Open MPI closes the endpoints of its windows with no barrier, which TCP may notice.
    take_messages("Connection reset by remote peer");
    return take_complaints().empty() ? status : 1;
}
