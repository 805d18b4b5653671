// How pageable memory reaches an engine: pinned in place, or staged through the pool.
#include "test/support/fixtures/rig.h"

#include <map>

namespace ucxze::test
{
namespace
{

constexpr const char* import_call = "zexDriverImportExternalPointer";

int64_t pins()
{
    return simulator()->live().host_imports;
}

/// The size of the pinned allocations that those copies read, as far as they still exist.
size_t staging_memory_kept(const std::vector<zesim::copy_record>& copies)
{
    std::map<void*, size_t> slabs;
    for (const zesim::copy_record& copy : copies) {
        void* base = nullptr;
        size_t size = 0;
        if (zeMemGetAddressRange(devices()[0].context, copy.source, &base, &size) ==
            ZE_RESULT_SUCCESS) {
            slabs[base] = size;
        }
    }
    size_t total = 0;
    for (const auto& [base, size] : slabs) {
        total += size;
    }
    return total;
}

/// Stalls `count` interfaces with 12 MiB of staging each, then lets them finish.
size_t kept_after_a_burst(size_t count)
{
    const scoped_variables rings(unchecked_rings);
    const app_buffer source(pageable, 12 * mib);
    const app_buffer destination(ze_device, source.size());
    const std::deque<uct_stack> stacks(count);
    simulator()->take_copies();
    std::vector<zesim::copy_record> copies;
    held_copies held;
    for (const uct_stack& uct : stacks) {
        uct.post(rma_op::put, source, destination, nullptr);
        size_t submitted = 0;
        wait_until("staging", [&] {
            uct.progress();
            for (const zesim::copy_record& copy : simulator()->take_copies()) {
                submitted += copies.emplace_back(copy).size;
            }
            return submitted == source.size();
        });
    }
    EXPECT_GE(staging_memory_kept(copies), count * source.size());
    held.release();
    for (const uct_stack& uct : stacks) {
        EXPECT_OK(uct.flush());
    }
    const size_t kept = staging_memory_kept(copies);
    EXPECT_HOLDS(destination, source);
    return kept;
}

using pools = simulated;

SUITE_TAGS(pools, "faults");

TEST_F(pools, keeps_64_mib_at_most_by_default)
{
    EXPECT_EQ(kept_after_a_burst(6), 64 * mib);
}

TEST_F(pools, keeps_what_its_setting_allows)
{
    const scoped_variables setting({"UCX_ZE_POOL_MAX_SIZE=4M"});
    EXPECT_EQ(kept_after_a_burst(1), 4 * mib);
}

TEST_F(pools, switched_off_it_passes_straight_to_the_driver_as_decided_at_start)
{
    for (const bool is_on : {true, false}) {
        const scoped_variables setting({is_on ? "UCX_ZE_POOL=y" : "UCX_ZE_POOL=n"});
        rig uct(ze_copy, small);
        const scoped_variables too_late({is_on ? "UCX_ZE_POOL=n" : "UCX_ZE_POOL=y"});
        const uint64_t calls = simulator()->calls("zeMemAllocHost");
        const int64_t allocations = simulator()->live().allocations;
        for (int round = 0; round < 10; ++round) {
            uct.heap.fill();
            EXPECT_OK(uct.transfer(rma_op::put, uct.heap, uct.remote.at()));
            EXPECT_HOLDS(uct.remote.buffer, uct.heap);
        }
        EXPECT_EQ(simulator()->calls("zeMemAllocHost") - calls, is_on ? 1U : 10U);
        EXPECT_EQ(simulator()->live().allocations - allocations, is_on ? 1 : 0);
    }
}

TEST_F(pools, without_memory_pageable_copies_go_on_unstaged)
{
    rig uct(ze_copy);
    const broken_call broken("zeMemAllocHost", ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY);
    EXPECT_OK(uct.transfer(rma_op::get, uct.heap, uct.remote.at()));
    EXPECT_HOLDS(uct.heap, uct.remote.buffer);
    expect_one_message({"zeMemAllocHost returned ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY", "unstaged"});
}

TEST_F(pools, its_failure_carries_the_drivers_own_error)
{
    SKIP_UNLESS_SEVERAL_DEVICES();
    change_modes([](zesim::modes& modes) { modes.peer = zesim::peer_access::refused; });
    rig uct(ze_copy);
    const app_buffer far({ze_device, other_device()}, bulk);
    for (const app_buffer* buffer : {&std::as_const(uct.device), &far}) {
        uct.query(buffer->data(), 1, UCT_MD_MEM_ATTR_FIELD_DMABUF_OFFSET); // probes its card
    }
    {
        const broken_call broken("zeMemAllocHost", ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY);
        EXPECT_EQ(uct.copy(rma_op::put, far, uct.device), UCS_ERR_NO_MEMORY);
    }
    expect_one_message({"zeMemAllocHost returned ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY"});
    expect_one_message({"staged through the host"});
    EXPECT_OK(uct.copy(rma_op::put, far, uct.device));
    EXPECT_HOLDS(far, uct.device);
}

using staging_threads = simulated;

SUITE_TAGS(staging_threads, "faults threads");

TEST_F(staging_threads, start_on_first_use_end_at_close_and_change_no_byte)
{
    const auto crew = [] {
        const std::vector<std::string> names = read_entries("/proc/self/task", "comm");
        return std::ranges::count(names, "ze_staging");
    };
    for (const int threads : {0, 3}) {
        const scoped_variables setting({"UCX_ZE_THREADS=" + std::to_string(threads)});
        for (const transport_id transport : both_transports) {
            TRACE(threads << " threads, " << transport);
            wait_until("the threads to end", [&] { return crew() == 0; });
            const uct_stack uct(transport);
            const traffic counted(transport);
            // The last is more than the staging window holds.
            for (const size_t size : {64 * kib + 1, mib + 3, 13 * mib + 7}) {
                const app_buffer from(pageable, size, 1);
                const app_buffer to(pageable, size, 7);
                const own_target remote(uct, transport, {ze_device, size, 3});
                EXPECT_OK(uct.transfer(rma_op::put, from, remote.at()));
                EXPECT_OK(uct.transfer(rma_op::get, to, remote.at()));
                EXPECT_HOLDS(to, from);
                EXPECT_EQ(crew() > 0, size >= mib && threads > 0);
                EXPECT_LE(crew(), threads);
            }
            EXPECT_EQ(counted.ops(route_id::staged), 6U);
        }
    }
}

TEST_F(staging_threads, a_failed_chunk_fails_the_transfer_once_and_returns_its_blocks)
{
    const scoped_variables setting({"UCX_ZE_THREADS=2"});
    rig uct(ze_copy, 3 * mib);
    for (const rma_op direction : both_directions) {
        counted_completion done;
        simulator()->fail("zeCommandListAppendMemoryCopy", 4, ZE_RESULT_ERROR_UNKNOWN, UINT64_MAX);
        uct.post(direction, uct.heap, uct.remote.at(), &done);
        EXPECT_EQ(uct.wait(done), UCS_ERR_IO_ERROR);
        uct.progress_a_while();
        EXPECT_EQ(done.count, 0);
    }
    simulator()->fail("zeCommandListAppendMemoryCopy", 1, ZE_RESULT_SUCCESS, 0);
    expect_one_message({"ZE_RESULT_ERROR_UNKNOWN"});
    uct.heap.fill();
    EXPECT_OK(uct.transfer(rma_op::put, uct.heap, uct.remote.at()));
    EXPECT_HOLDS(uct.remote.buffer, uct.heap);
}

class pinning : public simulated
{
protected:
    static owned<uct_mem_h> register_part(const rig& uct, size_t offset, size_t bytes)
    {
        uct_mem_h memh = UCT_MEM_HANDLE_NULL;
        CHECKED(uct_md_mem_reg(uct.md(), uct.heap.data() + offset, bytes, UCT_MD_MEM_ACCESS_ALL,
                               &memh));
        return {memh, [md = uct.md()](uct_mem_h handle) { uct_md_mem_dereg(md, handle); }};
    }

    /// Puts new bytes from part of the heap buffer, and says whether an engine read them in place.
    static bool is_put_in_place(rig& uct, size_t offset = 0, size_t bytes = bulk)
    {
        uct.heap.fill();
        byte_vector expected = uct.remote.buffer.read();
        std::copy_n(uct.heap.data() + offset, bytes, &expected[offset]);
        simulator()->take_copies();
        uct.post_part(rma_op::put, uct.heap, offset, bytes);
        EXPECT_OK(uct.flush());
        const bool in_place = uct.heap.contains(simulator()->take_copies().at(0).source);
        EXPECT_HOLDS(uct.remote.buffer, expected);
        return in_place;
    }

    /// The same after a first put, and the pin that it may ask for.
    static bool goes_in_place(rig& uct, size_t offset = 0, size_t bytes = bulk)
    {
        is_put_in_place(uct, offset, bytes);
        wait_for_service();
        return is_put_in_place(uct, offset, bytes);
    }
};

SUITE_TAGS(pinning, "faults threads");

TEST_F(pinning, registered_memory_is_pinned_after_its_first_gpu_copy_until_deregistered)
{
    rig uct(ze_copy);
    EXPECT_FALSE(goes_in_place(uct));
    auto memh = uct.register_memory(uct.heap);
    EXPECT_OK(uct.copy(rma_op::put, uct.pinned, uct.heap));
    EXPECT_EQ(pins(), 0);
    EXPECT_FALSE(is_put_in_place(uct, 5000, 9000)) << "the first copy waits for no pin";
    EXPECT_TRUE(goes_in_place(uct, 5000, 9000));
    EXPECT_TRUE(goes_in_place(uct));
    EXPECT_EQ(pins(), 1);
    EXPECT_EQ(event_count("pins"), 1U);
    memh.reset();
    EXPECT_EQ(pins(), 0);
    EXPECT_FALSE(goes_in_place(uct));
}

TEST_F(pinning, overlapping_registrations_come_and_go_in_either_order)
{
    constexpr size_t third = 300 * kib + 1;
    for (const size_t first_gone : {0, 1}) {
        rig uct(ze_copy);
        std::array parts{register_part(uct, 0, 2 * third), register_part(uct, third, 2 * third)};
        for (const size_t offset : {size_t{0}, 2 * third, third}) {
            EXPECT_TRUE(goes_in_place(uct, offset, third));
        }
        goes_in_place(uct, third, 2 * third); // across two pins, by any route
        parts[first_gone].reset();
        const size_t survivor = (1 - first_gone) * third;
        EXPECT_TRUE(goes_in_place(uct, survivor, third));
        EXPECT_TRUE(goes_in_place(uct, survivor + third, third));
        EXPECT_FALSE(goes_in_place(uct, 2 * first_gone * third, third));
        parts = {};
        EXPECT_EQ(pins(), 0);
    }
}

TEST_F(pinning, a_copy_keeps_the_pin_of_a_registration_that_has_gone)
{
    rig uct(ze_copy);
    auto first = uct.register_memory(uct.heap);
    EXPECT_TRUE(goes_in_place(uct));
    const auto second = register_part(uct, 0, bulk / 2);
    uct.heap.fill();
    held_copies held(1);
    uct.post(rma_op::put, uct.heap, uct.remote.at(), nullptr);
    first.reset();
    EXPECT_EQ(pins(), 1);
    held.release();
    EXPECT_OK(uct.flush());
    EXPECT_HOLDS(uct.remote.buffer, uct.heap);
    EXPECT_EQ(pins(), 0);
    EXPECT_TRUE(goes_in_place(uct, 0, bulk / 2));
}

TEST_F(pinning, memory_that_cannot_be_pinned_is_staged_with_one_warning)
{
    rig uct(ze_copy);
    const auto memh = uct.register_memory(uct.heap);
    const broken_call broken(import_call);
    EXPECT_FALSE(goes_in_place(uct));
    EXPECT_FALSE(goes_in_place(uct));
    expect_one_message({import_call, "ZE_RESULT_ERROR_UNKNOWN", "staged"});
}

TEST_F(pinning, a_setting_turns_them_off)
{
    const scoped_variables setting({"UCX_ZE_PIN=n"});
    rig uct(ze_copy);
    const auto memh = uct.register_memory(uct.heap);
    EXPECT_FALSE(goes_in_place(uct));
    EXPECT_EQ(pins(), 0);
}

TEST_F(pinning, ucp_releases_a_pin_when_the_memory_is_unmapped)
{
    on_two_ranks([](peer_channel& channel, int rank) {
        const ucp_stack ucp(channel);
        const app_buffer buffer(rank == 0 ? pageable : ze_device, 2 * mib);
        const ucp_window window(ucp, channel, rank, buffer);
        const uint64_t other_seed = channel.exchange(buffer.seed());
        auto memh = ucp.map(buffer);
        local_span registered(buffer);
        registered.memh = memh.get();
        EXPECT_OK(window.transfer(rma_op::get, registered));
        EXPECT_HOLDS(buffer, rank == 0 ? other_seed : buffer.seed());
        wait_for_service();
        EXPECT_EQ(pins(), rank == 0 ? 1 : 0);
        memh.reset();
        EXPECT_EQ(pins(), 0);
    });
}

TEST_F(pinning, ucp_stages_through_its_shared_memory_fragments_in_place)
{
    const scoped_variables setting({"UCX_TLS=sm,self,ze_copy"});
    on_two_ranks([](peer_channel& channel, int rank) {
        {
            const ucp_stack ucp(channel);
            const app_buffer buffer(ze_device, 8 * mib);
            EXPECT_OK(ucp.wait(rank == 0 ? ucp.send({buffer.data(), buffer.size()})
                                         : ucp.receive(app_buffer(ze_device, buffer.size()))));
            wait_for_service();
            channel.barrier();
            const traffic counted(ze_copy);
            EXPECT_OK(ucp.wait(rank == 0 ? ucp.send(buffer) : ucp.receive(buffer)));
            const uint64_t other_seed = channel.exchange(buffer.seed());
            EXPECT_HOLDS(buffer, rank == 0 ? buffer.seed() : other_seed);
            EXPECT_EQ(counted.bytes(), buffer.size());
            EXPECT_EQ(counted.bytes(route_id::staged), 0U);
            EXPECT_GT(pins(), 0);
        }
        EXPECT_EQ(pins(), 0);
    });
}

TEST_F(pinning, a_host_only_job_creates_no_queue_and_pins_nothing)
{
    on_two_ranks([](peer_channel& channel, int rank) {
        zesim::census expected = simulator()->live();
        ++expected.contexts;
        const ucp_stack ucp(channel);
        for (const size_t size : {size_t{8}, 20 * kib, 4 * mib}) {
            const app_buffer buffer(pageable, size);
            const ucp_window window(ucp, channel, rank, buffer);
            EXPECT_OK(ucp.wait(rank == 0 ? ucp.send(buffer) : ucp.receive(buffer)));
            channel.barrier();
            EXPECT_OK(window.transfer(rma_op::get, buffer));
            const uint64_t other_seed = channel.exchange(buffer.seed());
            EXPECT_HOLDS(buffer, rank == 0 ? buffer.seed() : other_seed);
            EXPECT_TRUE(simulator()->live() == expected);
        }
    });
}

} // namespace
} // namespace ucxze::test
