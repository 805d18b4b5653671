// Usage: user_operation host|device
// A reduction that needs the interposer on device memory, and one that its two ranks vote on.
#include "contrib/examples/gpu.h"

#define OMPI_SKIP_MPICXX
#include <mpi.h>

#include <optional>
#include <string_view>

int main(int argc, char** argv)
{
    MPI_Init(&argc, &argv);
    MPI_Op add = MPI_OP_NULL;
    MPI_Op_create([](void* input, void* inout, int*,
                     MPI_Datatype*) { *static_cast<int*>(inout) += *static_cast<int*>(input); },
                  1, &add);
    int on_host = 3;
    // The interposer has seen a call by the time that the driver starts.
    MPI_Reduce_local(&argc, &on_host, 1, MPI_INT, add);

    std::optional<gpu> device;
    int* value = &on_host;
    if (std::string_view(argv[1]) == "device") {
        value = device.emplace(0).upload(std::vector{on_host});
    }
    MPI_Allreduce(MPI_IN_PLACE, value, 1, MPI_INT, add, MPI_COMM_WORLD);
    MPI_Reduce_local(&argc, value, 1, MPI_INT, add);
    require((device ? device->download(value, 1).front() : on_host) == 12, "wrong data");

    constexpr int half = 1 << 19;
    std::vector<int> halves(size_t{2} * half, 4), sums(half);
    int* const result = device ? device->upload(sums) : sums.data();
    MPI_Reduce_scatter_block(device ? device->upload(halves) : halves.data(), result, half, MPI_INT,
                             MPI_SUM, MPI_COMM_WORLD);
    require((device ? device->download(result, half) : sums) == std::vector(half, 8), "wrong sums");

    uint32_t drivers = 0;
    require(device || zeDriverGet(&drivers, nullptr) == ZE_RESULT_ERROR_UNINITIALIZED,
            "the driver was started");
    std::printf("matched %p\n", static_cast<void*>(value));
    device.reset();
    return MPI_Finalize();
}
