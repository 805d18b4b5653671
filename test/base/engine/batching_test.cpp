// When copies reach the driver, and on which queue.
#include "test/support/fixtures/rig.h"

#include <execinfo.h>

#include <set>

namespace
{

thread_local size_t* plugin_allocations = nullptr;

/// Whether the nearest caller outside this program and the C++ library is the plugin.
bool is_called_by_plugin()
{
    std::array<void*, 10> frames{};
    const int depth = backtrace(frames.data(), frames.size());
    for (int i = 0; i < depth; ++i) {
        Dl_info place{};
        const std::string_view file = dladdr(frames[i], &place) != 0 ? place.dli_fname : "";
        const bool is_plugin = file.find("libuct_ze") != std::string_view::npos ||
                               file.find("libucx_ze_core") != std::string_view::npos;
        if (is_plugin || file.find("libze_") != std::string_view::npos) {
            return is_plugin;
        }
    }
    return false;
}

} // namespace

// NOLINTNEXTLINE(misc-new-delete-overloads): the usual operator still allocates
void* operator new(size_t size)
{
    static const auto next = reinterpret_cast<void* (*)(size_t)>(dlsym(RTLD_NEXT, "_Znwm"));
    if (size_t* count = std::exchange(plugin_allocations, nullptr)) {
        *count += is_called_by_plugin() ? 1 : 0;
        plugin_allocations = count;
    }
    return next(size);
}

namespace ucxze::test
{
namespace
{

size_t submitted_copies()
{
    return simulator()->take_copies().size();
}

TRANSPORT_SUITE(batching);

SUITE_TAGS(batching, "faults");

TEST_P(batching, what_finds_a_ring_busy_goes_together_behind_one_marker)
{
    const scoped_variables engines_only(without_kernels);
    constexpr size_t count = 30;
    rig uct(GetParam(), count * small);
    const auto markers = [] { return simulator()->calls("zeCommandListAppendSignalEvent"); };
    change_modes([](zesim::modes& modes) { modes.delay_us = 0; });
    held_copies held;
    submitted_copies();
    uct.post_part(rma_op::put, uct.pinned, 0, small);
    wait_until("the first copy", [&] { return uct.progress(), submitted_copies() == 1; });
    const uint64_t markers_before = markers();
    const uint64_t batches_before = event_count("batches");
    for (size_t i = 1; i < count; ++i) {
        uct.post_part(rma_op::put, uct.pinned, i * small, small);
    }
    uct.progress_a_while();
    EXPECT_EQ(submitted_copies(), 0U);
    EXPECT_EQ(markers(), markers_before);
    held.release();
    // With no progress, the async thread submits them.
    size_t submitted = 0;
    wait_until("the others", [&] { return (submitted += submitted_copies()) == count - 1; });
    EXPECT_OK(uct.flush());
    EXPECT_EQ(event_count("batches") - batches_before, 1U);
    EXPECT_HOLDS(uct.remote.buffer, uct.pinned);
}

TEST_P(batching, a_copy_goes_at_once_if_the_engine_is_idle_or_the_copy_is_large)
{
    const scoped_variables rings(unchecked_rings);
    rig uct(GetParam());
    held_copies held;
    submitted_copies();
    uct.post_part(rma_op::put, uct.pinned, 0, small);
    EXPECT_EQ(submitted_copies(), 1U);
    for (int i = 0; i < 5; ++i) {
        uct.post_part(rma_op::put, uct.pinned, 0, bulk);
        EXPECT_EQ(submitted_copies(), 1U);
    }
    held.release();
    EXPECT_OK(uct.flush());
    EXPECT_HOLDS(uct.remote.buffer, uct.pinned);
}

TEST_P(batching, small_copies_are_gathered_only_until_progress_flush_fence_or_arm)
{
    const scoped_variables engines_only(without_kernels);
    const scoped_variables rings(unchecked_rings);
    constexpr size_t count = 30;
    const std::vector<std::function<void(const rig&)>> triggers{
        [](const rig& uct) { uct.progress(); },
        [](const rig& uct) { uct_ep_flush(uct.ep(), 0, nullptr); },
        [](const rig& uct) { uct_iface_flush(uct.iface(), 0, nullptr); },
        [](const rig& uct) { uct_ep_fence(uct.ep(), 0); },
        [](const rig& uct) { uct_iface_fence(uct.iface(), 0); },
        [](const rig& uct) { uct_iface_event_arm(uct.iface(), UCT_EVENT_SEND_COMP); }};
    for (size_t trigger = 0; trigger < triggers.size(); ++trigger) {
        TRACE("trigger " << trigger);
        rig uct(GetParam(), count * small);
        held_copies held;
        submitted_copies();
        const uint64_t executed = simulator()->calls("zeCommandQueueExecuteCommandLists");
        for (size_t i = 0; i < count; ++i) {
            uct.post_part(rma_op::put, uct.pinned, i * small, small);
        }
        triggers[trigger](uct);
        const std::vector<zesim::copy_record> copies = simulator()->take_copies();
        EXPECT_EQ(copies.size(), count);
        // The first goes alone, batches start small, and the async thread may come by.
        EXPECT_LE(simulator()->calls("zeCommandQueueExecuteCommandLists") - executed +
                      std::ranges::count(copies, true, &zesim::copy_record::immediate),
                  6U);
        held.release();
        EXPECT_OK(uct.flush());
        EXPECT_HOLDS(uct.remote.buffer, uct.pinned);
    }
}

TEST_P(batching, no_more_than_a_batch_is_held_back)
{
    const scoped_variables engines_only(without_kernels);
    const scoped_variables rings(unchecked_rings);
    constexpr size_t count = 500;
    rig uct(GetParam(), count * small);
    held_copies held;
    submitted_copies();
    size_t submitted = 0;
    for (size_t posted = 1; posted <= count; ++posted) {
        uct.post_part(rma_op::put, uct.pinned, (posted - 1) * small, small);
        submitted += submitted_copies();
        // On a slow host, the async thread's small batches can use up the lists.
        ASSERT_TRUE(posted - submitted < 64 || simulator()->live().fences == 16);
    }
    held.release();
    EXPECT_OK(uct.flush());
    EXPECT_HOLDS(uct.remote.buffer, uct.pinned);
}

TEST_P(batching, a_small_or_short_copy_does_not_wait_behind_bulk_work)
{
    const scoped_variables rings(unchecked_rings);
    rig uct(GetParam());
    uct.heap.fill(uct.pinned.seed());
    const own_target other(uct, GetParam(), {ze_device, small});
    held_copies held;
    // More than a queue takes, and more than the staging window.
    for (int i = 0; i < 150; ++i) {
        uct.post(rma_op::put, i < 20 ? uct.heap : uct.pinned, uct.remote.at(), nullptr);
    }
    uct.progress_a_while();
    simulator()->hold_copies(0);
    for (const memory_kind kind : {ze_host, pageable}) {
        app_buffer local(kind, small);
        EXPECT_OK(uct.transfer(rma_op::put, local, other.at()));
        EXPECT_HOLDS(other.buffer, local);
        if (GetParam() == ze_copy) {
            local.fill();
            EXPECT_OK(uct_ep_put_short(uct.ep(), local.data(), small, other.at().address, 0));
            EXPECT_HOLDS(other.buffer, local);
        }
    }
    held.release();
    EXPECT_OK(uct.flush());
    EXPECT_HOLDS(uct.remote.buffer, uct.pinned);
}

TEST_P(batching, a_large_download_overlaps_an_upload_where_a_marker_can_pass_that)
{
    change_modes([](zesim::modes& modes) { modes.delay_us = 0; });
    rig uct(GetParam(), 2 * bulk);
    const byte_vector second_half = pattern(fresh_seed(), bulk);
    uct.remote.buffer.write(second_half, bulk);
    simulator()->take_copies();
    counted_completion upload;
    counted_completion download;
    held_copies held(1);
    uct.post_part(rma_op::put, uct.pinned, 0, bulk, &upload);
    wait_until("the upload to start", [&] {
        uct.progress();
        return !simulator()->take_copies().empty();
    });
    uct.post_part(rma_op::get, uct.pinned, bulk, bulk, &download);
    EXPECT_OK(uct.wait(download));
    EXPECT_FALSE(upload.done());
    EXPECT_EQ(byte_vector(uct.pinned.data() + bulk, uct.pinned.data() + 2 * bulk), second_half);
    held.release();
    EXPECT_OK(uct.wait(upload));
}

TEST_P(batching, each_direction_has_its_own_queue)
{
    const scoped_variables rings(unchecked_rings);
    for (const rma_op stalled : both_directions) {
        rig uct(GetParam());
        const own_target other(uct, GetParam(), {ze_device, bulk});
        const app_buffer local(ze_host, bulk);
        loader_spy spy;
        held_copies held(1);
        uct.post(stalled, uct.pinned, uct.remote.at(), nullptr);
        EXPECT_OK(
            uct.transfer(stalled == rma_op::put ? rma_op::get : rma_op::put, local, other.at()));
        EXPECT_HOLDS(other.buffer, local.read());
        EXPECT_EQ(spy.take().queues.size(), 2U);
    }
}

TEST_P(batching, once_warm_nothing_is_allocated_and_no_driver_object_made)
{
    const scoped_variables engines_only(without_kernels);
    const scoped_variables setting({"UCX_ZE_CPU_MAP=y", "UCX_ZE_CPU_MAP_MAX_WRITE=8"});
    rig uct(GetParam());
    const app_buffer registered(pageable, bulk);
    const auto memh = uct.register_memory(registered);
    const app_buffer far({ze_device, other_device()}, bulk);
    const std::array<const app_buffer*, 5> locals{&uct.pinned, &uct.heap, &uct.device, &registered,
                                                  &far};
    const auto post_all = [&](int repeats) {
        for (const app_buffer* local : locals) {
            for (const size_t size : {size_t{8}, small, 20 * kib, 300 * kib}) {
                for (int i = 0; i < 2 * repeats; ++i) {
                    uct.post_part(both_directions[i % 2], *local, 0, size);
                }
            }
        }
    };
    const auto round = [&] {
        post_all(1);
        CHECKED(uct_ep_fence(uct.ep(), 0));
        post_all(1);
        CHECKED(uct.flush());
    };
    size_t allocations = 0;
    plugin_allocations = &allocations;
    round();
    plugin_allocations = nullptr;
    ASSERT_GT(std::exchange(allocations, 0), 0U) << "the count does not work";
    {
        // Stalled engines make every queue as deep as timing could ever make it.
        const held_copies held;
        for (int i = 0; i < 14; ++i) {
            post_all(1 + i % 2);
            uct.progress();
        }
    }
    round();

    loader_spy spy;
    const zesim::census before = simulator()->live();
    plugin_allocations = &allocations;
    round();
    round();
    plugin_allocations = nullptr;
    EXPECT_EQ(allocations, 0U);
    const sightings seen = spy.take();
    EXPECT_EQ(seen.queues.size() + seen.lists + seen.events + seen.imports, 0U);
    EXPECT_TRUE(simulator()->live() == before);
    uct.expect_working();
}

using link_engines = simulated;

/// The link engines that a transfer's copies went to.
std::set<uint32_t> links_used(const rig& uct, rma_op direction)
{
    submitted_copies();
    CHECKED(uct.transfer(direction, uct.pinned, uct.remote.at()));
    std::set<uint32_t> used;
    size_t bytes = 0;
    for (const zesim::copy_record& copy : simulator()->take_copies()) {
        EXPECT_EQ(copy.kind, zesim::engine_kind::link);
        EXPECT_TRUE(used.insert(copy.index).second);
        bytes += copy.size;
    }
    EXPECT_EQ(bytes, uct.pinned.size());
    return used;
}

SUITE_TAGS(link_engines, "faults");

TEST_F(link_engines, a_large_copy_is_split_and_the_directions_share_no_engine)
{
    in_fresh_process(max_machine, [] {
        for (const transport_id transport : both_transports) {
            rig uct(transport, 4 * mib + 4099);
            std::set<uint32_t> up = links_used(uct, rma_op::put);
            EXPECT_HOLDS(uct.remote.buffer, uct.pinned);
            uct.remote.buffer.fill();
            std::set<uint32_t> down = links_used(uct, rma_op::get);
            EXPECT_HOLDS(uct.pinned, uct.remote.buffer);
            EXPECT_GT(up.size(), 1U);
            EXPECT_EQ(down.size(), up.size());
            up.merge(down);
            EXPECT_TRUE(down.empty());
        }
    });
}

TEST_F(link_engines, a_split_copy_ends_with_its_last_part_even_if_one_is_retried)
{
    in_fresh_process(max_machine, [] {
        rig uct(ze_copy, 4 * mib);
        counted_completion done;
        held_copies held(1);
        simulator()->fail("zeCommandListAppendMemoryCopy", 2, ZE_RESULT_ERROR_UNKNOWN);
        uct.post(rma_op::put, uct.pinned, uct.remote.at(), &done);
        wait_until("the retry", [&] { return uct.progress(), event_count("fallback_engine") > 0; });
        uct.progress_a_while();
        EXPECT_FALSE(done.done());
        held.release();
        EXPECT_OK(uct.wait(done));
        EXPECT_HOLDS(uct.remote.buffer, uct.pinned);
        expect_one_message({"retried", "link engine"});
    });
}

double ze_ipc_bandwidth(const char* visible_tiles)
{
    const scoped_variables machine(max_machine);
    peer_process peer(
        [](peer_channel& parent) {
            devices();
            parent.send(uct_stack(ze_ipc).iface_attributes().bandwidth.dedicated);
        },
        {std::string("ZE_AFFINITY_MASK=") + visible_tiles, "ZE_FLAT_DEVICE_HIERARCHY=FLAT"});
    return peer.channel().receive<double>();
}

TEST_F(link_engines, estimates_follow_the_link_class)
{
    const double tile_to_tile = ze_ipc_bandwidth("0,1");
    EXPECT_GT(ze_ipc_bandwidth("0"), tile_to_tile);
    EXPECT_GT(tile_to_tile, ze_ipc_bandwidth("0,2"));
}

} // namespace
} // namespace ucxze::test
