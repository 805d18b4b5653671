// Each rank puts device memory into the next rank's window, which is device memory too, and
// then gets it back under a lock.
#define OMPI_SKIP_MPICXX
#include "gpu.h"

#include <mpi.h>

int main(int argc, char** argv)
{
    constexpr int size = 1 << 20;
    MPI_Init(&argc, &argv);
    int rank = 0;
    int ranks = 0;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    require(ranks >= 2, "run this with two ranks or more");
    const int next = (rank + 1) % ranks;
    const int previous = (rank + ranks - 1) % ranks;

    gpu device(rank);
    char* outgoing = device.upload(message_of(rank, size));
    char* exposed = device.upload(std::vector<char>(size));
    char* fetched = device.upload(std::vector<char>(size));
    MPI_Win window = MPI_WIN_NULL;
    MPI_Win_create(exposed, size, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window);

    MPI_Win_fence(0, window);
    MPI_Put(outgoing, size, MPI_BYTE, next, 0, size, MPI_BYTE, window);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, window);
    require(device.download(exposed, size) == message_of(previous, size), "a put went wrong");

    MPI_Win_lock(MPI_LOCK_SHARED, next, 0, window);
    MPI_Get(fetched, size, MPI_BYTE, next, 0, size, MPI_BYTE, window);
    MPI_Win_unlock(next, window);
    require(device.download(fetched, size) == message_of(rank, size), "a get went wrong");

    MPI_Win_free(&window);
    std::printf("rank %d: put and get of %d bytes matched\n", rank, size);
    MPI_Finalize();
    return 0;
}
