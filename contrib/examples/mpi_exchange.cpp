// Two MPI ranks swap and sum Level Zero device buffers. The MPI calls are the ordinary ones: with
// the plugin loaded, UCX finds out by itself what the pointers are.
#include "gpu.h"

#define OMPI_SKIP_MPICXX
#include <mpi.h>
#include <ucs/vfs/base/vfs_obj.h>

#include <cstdio>
#include <cstdlib>
#include <map>
#include <string>
#include <vector>

namespace
{

// MPICH cannot yet reduce device memory.
#ifdef OPEN_MPI
constexpr bool has_open_mpi = true;
#else
constexpr bool has_open_mpi = false;
#endif

/// The plugin counts its operations by transport and route in UCX's virtual file system.
/// Returns those whose count has changed since the last call.
std::string routes_taken()
{
    static std::map<std::string, long> counts;
    std::string taken;
    for (const std::string transport : {"ze_copy/", "ze_ipc/"}) {
        for (const char* route : {"compute", "copy", "link", "mapped", "staged"}) {
            const std::string name = transport + route;
            ucs_string_buffer_t text;
            ucs_string_buffer_init(&text);
            require(ucs_vfs_path_read_file(("/ze/" + name + "/ops").c_str(), &text) == UCS_OK,
                    "UCX has not loaded the plugin; run this through contrib/run");
            const long count = std::atol(ucs_string_buffer_cstr(&text));
            ucs_string_buffer_cleanup(&text);
            if (count != counts[name]) {
                taken += name + " ";
            }
            counts[name] = count;
        }
    }
    return taken;
}

bool exchange(gpu& device, int rank, int size)
{
    const int other = 1 - rank;
    const char* outgoing = device.upload(message_of(rank, size));
    char* incoming = device.upload(std::vector<char>(size));

    MPI_Sendrecv(outgoing, size, MPI_BYTE, other, 0, incoming, size, MPI_BYTE, other, 0,
                 MPI_COMM_WORLD, MPI_STATUS_IGNORE);

    return device.download(incoming, size) == message_of(other, size);
}

bool sum(gpu& device, int rank, int size)
{
    const int count = size / static_cast<int>(sizeof(double));
    double* values = device.upload(std::vector<double>(count, rank + 0.25));

    MPI_Allreduce(MPI_IN_PLACE, values, count, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);

    return device.download(values, count) == std::vector<double>(count, 1.5);
}

/// Returns whether the data was right on both ranks.
bool report(int rank, const char* call, int size, bool is_right)
{
    const std::string routes = routes_taken();
    MPI_Allreduce(MPI_IN_PLACE, &is_right, 1, MPI_CXX_BOOL, MPI_LAND, MPI_COMM_WORLD);
    if (rank == 0) {
        std::printf("%-14s%10d  %-32s%s\n", call, size, routes.c_str(),
                    is_right ? "matched" : "WRONG");
    }
    return is_right;
}

} // namespace

int main(int argc, char** argv)
{
    MPI_Init(&argc, &argv);
    int rank = 0;
    int ranks = 0;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    require(ranks == 2, "run this with two ranks: mpirun -n 2 mpi_exchange");
    routes_taken();
    if (rank == 0) {
        std::printf("%-14s%10s  %-32s%s\n", "call", "bytes", "transport/route", "data");
    }

    bool all_match = true;
    {
        gpu device(rank);
        for (const int size : {8, 1 << 10, 64 << 10, 1 << 20, 16 << 20}) {
            all_match &= report(rank, "MPI_Sendrecv", size, exchange(device, rank, size));
        }
        if (has_open_mpi) {
            all_match &= report(rank, "MPI_Allreduce", 1 << 20, sum(device, rank, 1 << 20));
        }
    }
    MPI_Finalize();
    return all_match ? 0 : 1;
}
