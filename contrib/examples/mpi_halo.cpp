// A halo exchange on a periodic grid in device memory, cut into bands of rows. Rows are
// contiguous and go as they are; pack columns on the GPU first, since an MPI without Level Zero
// support packs a strided datatype with the CPU.
#define OMPI_SKIP_MPICXX
#include "gpu.h"

#include <mpi.h>

namespace
{

constexpr int width = 8192;
constexpr size_t height = 16;

// Stands in for a kernel's result.
std::vector<double> row_of(int rank, size_t row, int step)
{
    std::vector<double> values(width);
    for (int column = 0; column < width; ++column) {
        values[column] = static_cast<double>((rank * height + row) * width + column) + 0.01 * step;
    }
    return values;
}

} // namespace

int main(int argc, char** argv)
{
    constexpr int steps = 10;
    MPI_Init(&argc, &argv);
    int rank = 0;
    int ranks = 0;
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    require(ranks >= 2, "run this with two ranks or more");
    const int above = (rank + ranks - 1) % ranks;
    const int below = (rank + 1) % ranks;

    // Rows 0 and height + 1 are the halo.
    gpu device(rank);
    double* grid = device.upload(std::vector<double>((height + 2) * width));
    const auto row = [grid](size_t index) { return grid + index * width; };

    for (int step = 0; step < steps; ++step) {
        // MPI knows nothing of command lists: what writes a row must have finished by now.
        for (const size_t edge : {size_t{1}, height}) {
            device.copy(row(edge), row_of(rank, edge, step).data(), width * sizeof(double));
        }
        MPI_Request requests[4];
        MPI_Irecv(row(0), width, MPI_DOUBLE, above, 0, MPI_COMM_WORLD, &requests[0]);
        MPI_Irecv(row(height + 1), width, MPI_DOUBLE, below, 1, MPI_COMM_WORLD, &requests[1]);
        MPI_Isend(row(height), width, MPI_DOUBLE, below, 0, MPI_COMM_WORLD, &requests[2]);
        MPI_Isend(row(1), width, MPI_DOUBLE, above, 1, MPI_COMM_WORLD, &requests[3]);
        MPI_Waitall(4, requests, MPI_STATUSES_IGNORE);

        require(device.download(row(0), width) == row_of(above, height, step) &&
                    device.download(row(height + 1), width) == row_of(below, 1, step),
                "a halo row is wrong");
    }
    std::printf("rank %d: the halos of %d steps matched\n", rank, steps);
    MPI_Finalize();
    return 0;
}
