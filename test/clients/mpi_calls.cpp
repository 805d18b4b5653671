// Usage: mpi_calls host|device [FIRST]
// Tries MPI calls on that kind of memory, from the FIRST-th on, and checks the bytes. It names each
// before trying it; a crash names the library that touched the memory. clients_test.py runs it.
#define OMPI_SKIP_MPICXX
#include "contrib/examples/gpu.h"

#include <dlfcn.h>
#include <execinfo.h>
#include <mpi.h>
#include <unistd.h>

#include <csignal>
#include <cstring>

namespace
{

MPI_Comm world = MPI_COMM_WORLD;
int rank = 0;
int ranks = 0;
int next = 0;
int previous = 0;
gpu* device = nullptr; // null for host memory

// Both buffers hold `ranks` blocks of `count` numbers; `out` starts with sent(rank, index).
int count = 0;
int* out = nullptr;
int* in = nullptr;

int sent(int by, int index)
{
    return (by + 1) * 1000003 + index;
}

int sum_sent(int index, int of_ranks = ranks)
{
    return of_ranks == 0 ? 0 : sent(of_ranks - 1, index) + sum_sent(index, of_ranks - 1);
}

void expect(const int* buffer, int length, int (*value)(int index))
{
    const std::vector<int> seen =
        device != nullptr ? device->download(buffer, length) : std::vector(buffer, buffer + length);
    for (int index = 0; index < length; ++index) {
        require(seen[index] == value(index), "wrong data");
    }
}

void expect_previous()
{
    expect(in, count, [](int i) { return sent(previous, i); });
}

void expect_gathered()
{
    expect(in, count * ranks, [](int i) { return sent(i / count, i % count); });
}

void expect_transposed()
{
    expect(in, count * ranks, [](int i) { return sent(i / count, rank * count + i % count); });
}

template <auto Send>
void pass_on()
{
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Irecv(in, count, MPI_INT, previous, 0, world, &request);
    Send(out, count, MPI_INT, next, 0, world);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    expect_previous();
}

void in_window(int* exposed, void (*access)(MPI_Win))
{
    MPI_Win window = MPI_WIN_NULL;
    MPI_Win_create(exposed, MPI_Aint{count} * 4, 4, MPI_INFO_NULL, world, &window);
    MPI_Win_fence(0, window);
    access(window);
    MPI_Win_fence(0, window);
    MPI_Win_free(&window);
}

const struct {
    const char* name;
    void (*attempt)();
} calls[] = {
    {"MPI_Send, MPI_Irecv", pass_on<MPI_Send>},
    {"MPI_Ssend", pass_on<MPI_Ssend>},
    {"MPI_Isend, MPI_Mprobe, MPI_Mrecv",
     [] {
         MPI_Request request = MPI_REQUEST_NULL;
         MPI_Message message = MPI_MESSAGE_NULL;
         MPI_Isend(out, count, MPI_INT, next, 0, world, &request);
         MPI_Mprobe(previous, 0, world, &message, MPI_STATUS_IGNORE);
         MPI_Mrecv(in, count, MPI_INT, &message, MPI_STATUS_IGNORE);
         MPI_Wait(&request, MPI_STATUS_IGNORE);
         expect_previous();
     }},
    {"MPI_Send_init, MPI_Recv_init",
     [] {
         MPI_Request requests[2];
         MPI_Recv_init(in, count, MPI_INT, previous, 0, world, &requests[0]);
         MPI_Send_init(out, count, MPI_INT, next, 0, world, &requests[1]);
         MPI_Startall(2, requests);
         MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
         MPI_Request_free(&requests[0]);
         MPI_Request_free(&requests[1]);
         expect_previous();
     }},
    {"MPI_Sendrecv",
     [] {
         MPI_Sendrecv(out, count, MPI_INT, next, 0, in, count, MPI_INT, previous, 0, world,
                      MPI_STATUS_IGNORE);
         expect_previous();
     }},
    {"MPI_Sendrecv with itself",
     [] {
         MPI_Sendrecv(out, count, MPI_INT, rank, 0, in, count, MPI_INT, rank, 0, world,
                      MPI_STATUS_IGNORE);
         expect(in, count, [](int i) { return sent(rank, i); });
     }},
    {"MPI_Sendrecv_replace",
     [] {
         MPI_Sendrecv_replace(out, count, MPI_INT, next, 0, previous, 0, world, MPI_STATUS_IGNORE);
         expect(out, count, [](int i) { return sent(previous, i); });
     }},
    {"MPI_Sendrecv of an MPI_Type_vector",
     [] {
         MPI_Datatype strided = MPI_DATATYPE_NULL;
         MPI_Type_vector(count, 1, 2, MPI_INT, &strided);
         MPI_Type_commit(&strided);
         MPI_Sendrecv(out, 1, strided, next, 0, in, count, MPI_INT, previous, 0, world,
                      MPI_STATUS_IGNORE);
         MPI_Type_free(&strided);
         expect(in, count, [](int i) { return sent(previous, 2 * i); });
     }},
    {"MPI_Bcast",
     [] {
         MPI_Bcast(out, count, MPI_INT, 0, world);
         expect(out, count, [](int i) { return sent(0, i); });
     }},
    {"MPI_Gather",
     [] {
         MPI_Gather(out, count, MPI_INT, in, count, MPI_INT, 0, world);
         if (rank == 0) {
             expect_gathered();
         }
     }},
    {"MPI_Scatter",
     [] {
         MPI_Scatter(out, count, MPI_INT, in, count, MPI_INT, 0, world);
         expect(in, count, [](int i) { return sent(0, rank * count + i); });
     }},
    {"MPI_Allgather",
     [] {
         MPI_Allgather(out, count, MPI_INT, in, count, MPI_INT, world);
         expect_gathered();
     }},
    {"MPI_Alltoall",
     [] {
         MPI_Alltoall(out, count, MPI_INT, in, count, MPI_INT, world);
         expect_transposed();
     }},
    {"MPI_Neighbor_alltoall",
     [] {
         const int weight = 1;
         MPI_Comm ring = MPI_COMM_NULL;
         MPI_Dist_graph_create_adjacent(world, 1, &previous, &weight, 1, &next, &weight,
                                        MPI_INFO_NULL, 0, &ring);
         MPI_Neighbor_alltoall(out, count, MPI_INT, in, count, MPI_INT, ring);
         MPI_Comm_free(&ring);
         expect_previous();
     }},
    {"MPI_Allreduce",
     [] {
         MPI_Allreduce(out, in, count, MPI_INT, MPI_SUM, world);
         expect(in, count, [](int i) { return sum_sent(i); });
     }},
    {"MPI_Put",
     [] {
         in_window(in, [](MPI_Win w) { MPI_Put(out, count, MPI_INT, next, 0, count, MPI_INT, w); });
         expect_previous();
     }},
    {"MPI_Get",
     [] {
         in_window(out,
                   [](MPI_Win w) { MPI_Get(in, count, MPI_INT, previous, 0, count, MPI_INT, w); });
         expect_previous();
     }},
    {"MPI_Accumulate",
     [] {
         in_window(in, [](MPI_Win w) {
             MPI_Accumulate(out, count, MPI_INT, next, 0, count, MPI_INT, MPI_SUM, w);
         });
         expect_previous();
     }},
    // The operands of these two are in host memory, and only the window is not.
    {"MPI_Fetch_and_op",
     [] {
         static int old = 0;
         in_window(out,
                   [](MPI_Win w) { MPI_Fetch_and_op(&ranks, &old, MPI_INT, next, 0, MPI_SUM, w); });
         require(old == sent(next, 0), "wrong data");
         expect(out, 1, [](int) { return sent(rank, 0) + ranks; });
     }},
    {"MPI_Compare_and_swap",
     [] {
         static const int zero = 0;
         static int old = 0;
         in_window(
             in, [](MPI_Win w) { MPI_Compare_and_swap(&ranks, &zero, &old, MPI_INT, next, 0, w); });
         expect(in, 1, [](int) { return ranks; });
     }},
};

void name_the_culprit(int /*signal*/)
{
    void* frames[16];
    const int depth = backtrace(frames, 16);
    for (int i = 1; i < depth; ++i) {
        Dl_info found{};
        if (dladdr(frames[i], &found) != 0 && std::strstr(found.dli_fname, "/libc.so") == nullptr) {
            dprintf(STDOUT_FILENO, "crashed in %s\n", basename(found.dli_fname));
            break;
        }
    }
    _exit(1);
}

} // namespace

int main(int argc, char** argv)
{
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(world, &rank);
    MPI_Comm_size(world, &ranks);
    next = (rank + 1) % ranks;
    previous = (rank + ranks - 1) % ranks;
    std::signal(SIGSEGV, name_the_culprit);

    gpu memory(rank);
    device = std::strcmp(argv[1], "device") == 0 ? &memory : nullptr;
    for (size_t i = argc > 2 ? std::atoi(argv[2]) : 0; i < std::size(calls); ++i) {
        dprintf(STDOUT_FILENO, "trying %s\n", calls[i].name);
        for (const int numbers : {16, 1 << 16}) {
            count = numbers;
            std::vector<int> outgoing(static_cast<size_t>(count) * ranks);
            std::vector<int> incoming(outgoing.size());
            for (int index = 0; index < count * ranks; ++index) {
                outgoing[index] = sent(rank, index);
            }
            out = device != nullptr ? memory.upload(outgoing) : outgoing.data();
            in = device != nullptr ? memory.upload(incoming) : incoming.data();
            MPI_Barrier(world);
            calls[i].attempt();
            MPI_Barrier(world);
        }
    }
    MPI_Finalize();
    return 0;
}
