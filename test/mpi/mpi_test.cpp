// Messages and one-sided operations through MPI.
#include "test/mpi/ranks.h"

namespace ucxze::test
{
namespace
{

/// From rank 0 to rank 1. Returns the bytes that ze_ipc carried.
uint64_t expect_message(kind_pair pair, size_t size)
{
    TRACE(size << " bytes");
    const app_buffer buffer(own(rank == 0 ? pair.source : pair.destination), size, rank + 1);
    const traffic copy(transport_id::ze_copy);
    const traffic ipc(transport_id::ze_ipc);
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 0) {
        MPI_Send(buffer.data(), count_of(buffer), MPI_BYTE, 1, 0, MPI_COMM_WORLD);
    } else {
        MPI_Recv(buffer.data(), count_of(buffer), MPI_BYTE, 0, 0, MPI_COMM_WORLD,
                 MPI_STATUS_IGNORE);
    }
    EXPECT_HOLDS(buffer, from_rank(0, buffer.seed()));
    if (pair.source == ze_device || pair.destination == ze_device) {
        EXPECT_GE(on_both_ranks(copy.bytes() + ipc.bytes()), size);
    }
    return on_both_ranks(ipc.bytes());
}

SUITE_OVER(mpi_pairs, all_pairs());

SUITE_TAGS(mpi_pairs, "exhaustive");

TEST_P(mpi_pairs, send_and_receive)
{
    for (const size_t size : usual_sizes) {
        expect_message(GetParam(), size);
    }
}

TEST_P(mpi_pairs, put_and_get_between_fences)
{
    for (const size_t size : {size_t{24}, mib + 1}) {
        TRACE(size << " bytes");
        app_buffer origin(own(GetParam().source), size, 1);
        const app_buffer exposed(own(GetParam().destination), size, 3);
        const int other = 1 - rank;
        const int count = count_of(origin);
        const uint64_t first_seed = origin.seed();
        const std::array seeds{from_rank(0, first_seed), from_rank(1, first_seed)};
        const traffic ipc(transport_id::ze_ipc);
        MPI_Win window = MPI_WIN_NULL;
        MPI_Win_create(exposed.data(), count, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window);

        MPI_Win_fence(0, window);
        MPI_Put(origin.data(), count, MPI_BYTE, other, 0, count, MPI_BYTE, window);
        MPI_Win_fence(0, window);
        EXPECT_HOLDS(exposed, seeds[other]);

        origin.fill();
        MPI_Get(origin.data(), count, MPI_BYTE, other, 0, count, MPI_BYTE, window);
        MPI_Win_fence(0, window);
        EXPECT_HOLDS(origin, first_seed);

        if (GetParam().destination == ze_device && size > mib) {
            EXPECT_EQ(ipc.bytes(), 2 * size);
        }
        MPI_Win_free(&window);
    }
}

TEST(mpi, passive_target_puts_at_offsets)
{
    constexpr int piece = 70001;
    constexpr int pieces = 16;
    const app_buffer buffer(own(ze_device), size_t{piece} * pieces);
    MPI_Win window = MPI_WIN_NULL;
    MPI_Win_create(buffer.data(), count_of(buffer), 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    if (rank == 0) {
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 1, 0, window);
        for (int offset = 0; offset < count_of(buffer); offset += piece) {
            MPI_Put(buffer.data() + offset, piece, MPI_BYTE, 1, offset, piece, MPI_BYTE, window);
        }
        MPI_Win_unlock(1, window);
    }
    EXPECT_HOLDS(buffer, from_rank(0, buffer.seed()));
    MPI_Win_free(&window);
}

TEST(mpi, many_messages_in_both_directions_at_once)
{
    constexpr int piece = 20001;
    constexpr int pieces = 256;
    const app_buffer outgoing(own(ze_device), size_t{piece} * pieces);
    const app_buffer incoming(own(ze_device), outgoing.size());
    std::vector<MPI_Request> requests;
    for (int offset = 0; offset < count_of(outgoing); offset += piece) {
        MPI_Isend(outgoing.data() + offset, piece, MPI_BYTE, 1 - rank, 0, MPI_COMM_WORLD,
                  &requests.emplace_back());
        MPI_Irecv(incoming.data() + offset, piece, MPI_BYTE, 1 - rank, 0, MPI_COMM_WORLD,
                  &requests.emplace_back());
    }
    MPI_Waitall(2 * pieces, requests.data(), MPI_STATUSES_IGNORE);
    const std::array seeds{from_rank(0, outgoing.seed()), from_rank(1, outgoing.seed())};
    EXPECT_HOLDS(incoming, seeds[1 - rank]);
}

TEST(mpi, reallocated_device_buffers_go_through_ze_ipc_with_new_bytes)
{
    for (const size_t size : {3 * mib, 3 * mib, 5 * mib, 2 * mib, 2 * mib}) {
        EXPECT_EQ(expect_message({ze_device, ze_device}, size), size);
    }
}

SUITE_TAGS(mpi_large, "large");

TEST(mpi_large, device_to_device)
{
    EXPECT_EQ(expect_message({ze_device, ze_device}, 256 * mib), 256 * mib);
}

} // namespace
} // namespace ucxze::test
