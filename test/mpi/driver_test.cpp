// MPI programs that meet the pools, compression, migration and rings of Intel's driver.
#include "test/mpi/ranks.h"

#include <algorithm>
#include <random>

namespace ucxze::test
{
namespace
{

void send_to_rank_1(const bare_buffer& buffer)
{
    TRACE(buffer.size() << " bytes");
    const uint64_t seed = fresh_seed();
    buffer.fill(seed);
    const int count = static_cast<int>(buffer.size());
    if (rank == 0) {
        MPI_Send(buffer.data(), count, MPI_BYTE, 1, 0, MPI_COMM_WORLD);
    } else {
        MPI_Recv(buffer.data(), count, MPI_BYTE, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    }
    EXPECT_HOLDS(buffer, from_rank(0, seed));
}

/// From 3 B to 5 MiB, and the same on both ranks.
std::vector<size_t> odd_sizes()
{
    std::vector<size_t> sizes{100'004, 500'000};
    for (size_t size = 3; size < 5 * mib; size = (size * 3 / 2 + 1) | 1) {
        sizes.push_back(size);
    }
    sizes.push_back(5 * mib - 1);
    return sizes;
}

const gpu_device& own_gpu()
{
    return devices().at(own(ze_device).device);
}

void make_resident(const bare_buffer& buffer)
{
    CHECKED(zeContextMakeMemoryResident(own_gpu().context, own_gpu().handle, buffer.data(),
                                        buffer.size()));
}

TEST(mpi_pools, whole_allocations_of_odd_sizes_side_by_side)
{
    std::vector<bare_buffer> buffers;
    for (const size_t size : odd_sizes()) {
        buffers.emplace_back(own(ze_device).device, size);
    }
    std::ranges::for_each(buffers, send_to_rank_1);
}

TEST(mpi_pools, whole_allocations_of_odd_sizes_come_and_go)
{
    const std::vector<size_t> sizes = odd_sizes();
    std::mt19937 random(7);
    std::array<std::optional<bare_buffer>, 6> live;
    for (int round = 0; round < 120; ++round) {
        std::optional<bare_buffer>& replaced = live.at(random() % live.size());
        replaced.reset();
        send_to_rank_1(replaced.emplace(own(ze_device).device, sizes[random() % sizes.size()]));
    }
}

TEST(mpi_pools, a_window_over_a_whole_allocation_of_odd_size)
{
    constexpr int size = 100'004;
    const bare_buffer exposed(own(ze_device).device, size);
    const app_buffer origin(own(ze_device), size);
    const traffic ipc(transport_id::ze_ipc);
    MPI_Win window = MPI_WIN_NULL;
    MPI_Win_create(exposed.data(), size, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    MPI_Win_fence(0, window);
    MPI_Put(origin.data(), size, MPI_BYTE, 1 - rank, 0, size, MPI_BYTE, window);
    MPI_Win_fence(0, window);
    EXPECT_HOLDS(exposed, from_other_rank(origin.seed()));
    EXPECT_EQ(ipc.bytes(), size);
    MPI_Win_free(&window);
}

// Freeing the last resident chunk evicts its pool, and the next binding is compressed again.
TEST(mpi_compression, resident_buffers_are_filled_sent_and_freed)
{
    const traffic ipc(transport_id::ze_ipc);
    size_t sent = 0;
    for (const size_t size : {64 * kib, 500 * kib, 3 * mib}) {
        for (int round = 0; round < 5; ++round, sent += size) {
            const bare_buffer buffer(own(ze_device).device, size);
            make_resident(buffer);
            send_to_rank_1(buffer);
        }
    }
    // Earlier releases send the smallest eagerly.
    EXPECT_GE(on_both_ranks(ipc.bytes()), sent - (UCXZE_UCX_SINCE(22) ? 0 : 320 * kib));
}

TEST(mpi_compression, a_buffer_is_sent_evicted_refilled_and_sent_again)
{
    const bare_buffer buffer(own(ze_device).device, 8 * mib);
    for (int round = 0; round < 3; ++round) {
        send_to_rank_1(buffer);
        zeContextEvictMemory(own_gpu().context, own_gpu().handle, buffer.data(), buffer.size());
    }
}

TEST(mpi_compression, a_window_is_evicted_between_puts)
{
    constexpr int size = 9 * mib + 3;
    const bare_buffer exposed(own(ze_device).device, size);
    app_buffer origin(own(ze_device), size);
    MPI_Win window = MPI_WIN_NULL;
    MPI_Win_create(exposed.data(), size, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    for (int round = 0; round < 3; ++round) {
        origin.fill();
        MPI_Win_fence(0, window);
        MPI_Put(origin.data(), size, MPI_BYTE, 1 - rank, 0, size, MPI_BYTE, window);
        MPI_Win_fence(0, window);
        EXPECT_HOLDS(exposed, from_other_rank(origin.seed()));
        zeContextEvictMemory(own_gpu().context, own_gpu().handle, exposed.data(), size);
    }
    MPI_Win_free(&window);
}

TEST(mpi_shared_memory, a_large_and_a_small_receive_into_one_allocation)
{
    constexpr int large = 6 * mib;
    constexpr int small = 64;
    for (int round = 0; round < 8; ++round) {
        const app_buffer buffer(own(rank == 0 ? ze_device : ze_managed), large + small);
        if (round % 2 == 0 && rank == 1) {
            buffer.touch();
        }
        // From host memory, so that it is eager and UCP unpacks it while the large one is under
        // way.
        const byte_vector on_host = pattern(buffer.seed(), buffer.size());
        std::array<MPI_Request, 2> requests{};
        if (rank == 1) {
            MPI_Irecv(buffer.data(), large, MPI_BYTE, 0, 0, MPI_COMM_WORLD, requests.data());
            MPI_Irecv(buffer.data() + large, small, MPI_BYTE, 0, 1, MPI_COMM_WORLD, &requests[1]);
        }
        MPI_Barrier(MPI_COMM_WORLD);
        if (rank == 0) {
            MPI_Isend(buffer.data(), large, MPI_BYTE, 1, 0, MPI_COMM_WORLD, requests.data());
            MPI_Isend(&on_host[large], small, MPI_BYTE, 1, 1, MPI_COMM_WORLD, &requests[1]);
        }
        MPI_Waitall(2, requests.data(), MPI_STATUSES_IGNORE);
        EXPECT_HOLDS(buffer, from_rank(0, buffer.seed()));
    }
}

TEST(mpi_rings, an_exchange_gets_past_queues_that_wait_for_it)
{
    SKIP_UNLESS_QUEUES_CAN_WAIT();
    for (const memory_kind kind : all_kinds) {
        for (const size_t size : {size_t{8}, 70 * kib, 5 * mib}) {
            TRACE(size << " bytes to " << kind);
            app_buffer outgoing(own(ze_device), size);
            app_buffer incoming(own(kind), size);
            const auto exchange = [&] {
                MPI_Sendrecv(outgoing.data(), count_of(outgoing), MPI_BYTE, 1 - rank, 0,
                             incoming.data(), count_of(incoming), MPI_BYTE, 1 - rank, 0,
                             MPI_COMM_WORLD, MPI_STATUS_IGNORE);
            };
            {
                const blocked_engines waiting;
                exchange();
            }
            EXPECT_HOLDS(incoming, from_other_rank(outgoing.seed()));
            // So that the next round finds the engines in use a moment ago.
            outgoing.fill();
            exchange();
            EXPECT_HOLDS(incoming, from_other_rank(outgoing.seed()));
        }
    }
}

} // namespace
} // namespace ucxze::test
