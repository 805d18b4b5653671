// Operations, events and mappings are reused only after their last use, and reused for ever.
#include "test/support/fixtures/rig.h"

#include <malloc.h>
#include <poll.h>

#include <thread>

namespace ucxze::test
{
namespace
{

using namespace std::chrono_literals;

TRANSPORT_SUITE(lifetime);

SUITE_TAGS(lifetime, "faults");

TEST_P(lifetime, five_thousand_delayed_copies_complete_once_each_and_the_flush_last)
{
    constexpr size_t count = 5000;
    change_modes([](zesim::modes& modes) { modes.delay_us = 2000; });
    rig uct(GetParam(), count * small);
    uct.pinned.fill(uct.heap.seed());
    uct.device.fill(uct.heap.seed());
    const std::array sources{&uct.pinned, &uct.device, &uct.heap};
    std::vector<counted_completion> copies(count);
    std::vector<size_t> order;
    for (size_t i = 0; i < count; ++i) {
        copies[i].on_done = [&order, i] { order.push_back(i); };
        uct.post_part(rma_op::put, *sources[i % 3], i * small, small, &copies[i]);
    }
    counted_completion flushed;
    flushed.on_done = [&] { EXPECT_EQ(order.size(), count); };
    post_flush(uct, uct.ep(), flushed);
    EXPECT_OK(uct.wait(flushed));
    EXPECT_HOLDS(uct.remote.buffer, uct.heap);
    EXPECT_FALSE(devices()[0].has_copy_only_group() && std::ranges::is_sorted(order))
        << "two engines did not reorder";
    for (const counted_completion& copy : copies) {
        ASSERT_TRUE(copy.count == 0 && copy.status == UCS_OK);
    }
}

TEST_P(lifetime, recycled_objects_never_end_a_flush_or_fence_early)
{
    const scoped_variables rings(unchecked_rings);
    rig uct(GetParam());
    const auto busy = uct.new_endpoint(uct.address());
    const own_target other(uct, GetParam(), {ze_device, small});
    const app_buffer scratch(ze_host, small);
    counted_completion flushed;
    held_copies held(1);
    uct.post(rma_op::put, uct.pinned, uct.remote.at(), nullptr);
    CHECKED(uct_ep_fence(uct.ep(), 0));
    uct.post(rma_op::get, uct.heap, uct.remote.at(), nullptr);
    post_flush(uct, uct.ep(), flushed);
    for (int round = 0; round < 300; ++round) {
        counted_completion passed;
        uct.post(both_directions[round % 2], scratch, other.at(), nullptr, busy.get());
        post_flush(uct, busy.get(), passed);
        ASSERT_OK(uct.wait(passed));
    }
    EXPECT_FALSE(flushed.done());
    held.release();
    EXPECT_OK(uct.wait(flushed));
    EXPECT_HOLDS(uct.heap, uct.pinned);
}

size_t heap_in_use()
{
    const struct mallinfo2 usage = mallinfo2();
    return usage.uordblks + usage.hblkhd;
}

TEST_TAGS(lifetime, a_program_that_never_flushes_ends_flat_in_memory, "unsanitized exhaustive");
TEST_P(lifetime, a_program_that_never_flushes_ends_flat_in_memory)
{
    const uint64_t count = number_from("TEST_OPERATIONS", 100'000);
    change_modes([](zesim::modes& modes) { modes.log_copies = false; });
    rig uct(GetParam());
    uct.heap.fill(uct.pinned.seed());
    uct.device.fill(uct.pinned.seed());
    const std::array sources{&uct.pinned, &uct.device, &uct.heap};
    // Only the last copy of each stretch has a completion, which keeps the poster in step.
    const auto run = [&](uint64_t operations) {
        for (uint64_t done = 0; done < operations; done += bulk / small) {
            counted_completion last;
            for (size_t offset = 0; offset < bulk; offset += small) {
                uct.post_part(rma_op::put, *sources[offset / small % 3], offset, small,
                              offset + small == bulk ? &last : nullptr);
            }
            CHECKED(uct.wait(last));
        }
    };
    run(10'000);
    const size_t heap_before = heap_in_use();
    const zesim::census before = simulator()->live();
    run(count);
    const zesim::census after = simulator()->live();
    // Room for a busier moment than any so far, but not for one operation in ten.
    EXPECT_LT(heap_in_use(), heap_before + 2 * mib);
    EXPECT_LT(after.lists + after.events, before.lists + before.events + 400);
    EXPECT_LT(after.allocations, before.allocations + 50);
    EXPECT_OK(uct.flush());
    EXPECT_HOLDS(uct.remote.buffer, uct.pinned);
}

TEST_P(lifetime, a_callback_may_post_flush_and_destroy_its_endpoint)
{
    rig uct(GetParam());
    auto ep = uct.new_endpoint(uct.address());
    std::array<counted_completion, 3> steps;
    steps[0].on_done = [&] {
        uct.post(rma_op::get, uct.heap, uct.remote.at(), &steps[1], ep.get());
        post_flush(uct, ep.get(), steps[2]);
        ep.reset();
    };
    steps[2].on_done = [&] { EXPECT_EQ(steps[1].calls, 1); };
    uct.post(rma_op::put, uct.pinned, uct.remote.at(), steps.data(), ep.get());
    EXPECT_OK(uct.wait(steps[2]));
    EXPECT_HOLDS(uct.heap, uct.pinned);
}

TEST_P(lifetime, a_callback_may_close_the_interface)
{
    rig uct(GetParam());
    std::vector<counted_completion> copies(bulk / small);
    for (size_t i = 0; i < copies.size(); ++i) {
        copies[i].on_done = [&] { uct.close_interface(); };
        uct.post_part(rma_op::get, uct.heap, i * small, small, &copies[i]);
    }
    uct.wait(copies[0]);
    for (const counted_completion& copy : copies) {
        ASSERT_TRUE(copy.count == 0 && copy.status == UCS_OK);
    }
    EXPECT_HOLDS(uct.heap, uct.remote.buffer);
}

TEST_P(lifetime, a_callback_may_free_its_completion_key_and_buffers)
{
    struct request {
        request(const uct_stack& uct, transport_id transport)
            : remote(uct, transport, {{ze_device, other_device()}, 2 * bulk})
        {
        }
        own_target remote;
        app_buffer local{ze_device, 2 * bulk};
        counted_completion done;
    };
    const uct_stack uct(GetParam());
    for (int round = 0; round < 3; ++round) {
        auto work = std::make_unique<request>(uct, GetParam());
        work->done.on_done = [&work] {
            EXPECT_HOLDS(work->remote.buffer, work->local);
            work.reset();
        };
        uct.post(rma_op::put, work->local, work->remote.at(), &work->done);
        wait_until("the callback", [&] { return uct.progress(), work == nullptr; });
    }
}

TEST_P(lifetime, no_transfer_waits_for_a_worker_that_is_not_progressed)
{
    const scoped_variables engines_only(without_kernels);
    const scoped_variables rings(unchecked_rings);
    const scoped_variables setting({"UCX_ZE_POOL_MAX_SIZE=2M"});
    rig stuck(GetParam(), 4 * mib);
    rig running(GetParam());
    held_copies held;
    simulator()->take_copies();
    for (size_t offset = 0; offset < 200 * small; offset += small) {
        stuck.post_part(rma_op::put, stuck.heap, offset, small);
    }
    stuck.post(rma_op::put, stuck.heap, stuck.remote.at(), nullptr);
    size_t submitted = 0;
    wait_until("its copies to fill the pool", [&] {
        for (const zesim::copy_record& copy : simulator()->take_copies()) {
            submitted += copy.size;
        }
        return submitted == 4 * mib + 200 * small;
    });
    simulator()->hold_copies(0);
    for (const size_t size : {small, bulk}) {
        EXPECT_OK(running.transfer(rma_op::put, {running.heap.data(), size}, running.remote.at()));
    }
    EXPECT_HOLDS(running.remote.buffer, running.heap);
    held.release();
    EXPECT_OK(stuck.flush());
    EXPECT_HOLDS(stuck.remote.buffer, stuck.heap);
}

TEST_P(lifetime, copies_go_on_without_progress_but_callbacks_wait_for_it)
{
    rig uct(GetParam());
    const traffic counted(GetParam());
    counted_completion done(2);
    uct.post(rma_op::put, uct.heap, uct.remote.at(), &done);
    CHECKED(uct_ep_fence(uct.ep(), 0));
    uct.post(rma_op::get, uct.device, uct.remote.at(), &done);
    wait_until("the fenced copy", [&] { return counted.ops() == 2; });
    wait_until("its bytes", [&] { return uct.device.mismatch(uct.heap).empty(); });
    EXPECT_EQ(done.count, 2);
    EXPECT_OK(uct.wait(done));
}

TRANSPORT_SUITE(scheduler_threads);

SUITE_TAGS(scheduler_threads, "faults threads");

// Arming sets UCS's async thread polling beside the worker's own.
TEST_P(scheduler_threads, a_flush_is_never_early_while_other_threads_recycle)
{
    const scoped_variables setting({"UCX_ZE_THREADS=2", "UCX_ZE_CPU_MAP=y"});
    change_modes([](zesim::modes& modes) { modes.delay_us = 100; });
    in_threads(3, [](int thread) {
        rig uct(GetParam());
        const std::array locals{&uct.pinned, &uct.heap};
        for (size_t round = 0; round < 60; ++round) {
            const app_buffer& from = *locals[round % 2];
            const app_buffer& to = *locals[1 - round % 2];
            const size_t part = round % 20 < 2 ? bulk : size_t{64} << (round + thread) % 8;
            const size_t total = std::min(bulk, 24 * part);
            const byte_vector expected = pattern(fresh_seed(), total);
            std::copy(expected.begin(), expected.end(), from.data());
            for (const rma_op direction : both_directions) {
                for (size_t offset = 0; offset < total; offset += part) {
                    uct.post_part(direction, direction == rma_op::put ? from : to, offset, part);
                }
                CHECKED(uct_ep_fence(uct.ep(), 0));
                uct_iface_event_arm(uct.iface(), UCT_EVENT_SEND_COMP);
            }
            ASSERT_OK(round % 3 == 0 ? flush_interface(uct) : uct.flush());
            ASSERT_EQ(difference({to.data(), to.data() + total}, expected), "") << round;
        }
    });
}

TEST_P(scheduler_threads, no_wake_up_is_lost_between_arming_and_sleeping)
{
    rig uct(GetParam(), 300 * small);
    pollfd request{-1, POLLIN, 0};
    CHECKED(uct_iface_event_fd_get(uct.iface(), &request.fd));
    for (size_t offset = 0; offset < uct.heap.size(); offset += small) {
        counted_completion done;
        uct.post_part(rma_op::get, uct.heap, offset, small, &done);
        while (!done.done()) {
            if (uct_iface_event_arm(uct.iface(), UCT_EVENT_SEND_COMP) == UCS_OK) {
                ASSERT_EQ(poll(&request, 1, std::chrono::milliseconds(patience).count()), 1);
            }
            uct.progress();
        }
    }
    EXPECT_HOLDS(uct.heap, uct.remote.buffer);
}

TEST_P(scheduler_threads, an_interface_closes_while_the_async_thread_moves_its_copies)
{
    const uct_stack keeps_domain(GetParam());
    const own_target remote(keeps_domain, GetParam(), {ze_device, 256 * kib});
    app_buffer local(pageable, remote.buffer.size());
    for (int round = 0; round < 100; ++round) {
        uct_stack uct(GetParam());
        constexpr int parts = 8;
        const size_t part = local.size() / parts;
        counted_completion done(parts);
        local.fill();
        for (size_t offset = 0; offset < local.size(); offset += part) {
            uct.post(rma_op::get, {local.data() + offset, part}, remote.at(offset), &done);
            CHECKED(uct_ep_fence(uct.ep(), 0));
        }
        uct_iface_event_arm(uct.iface(), UCT_EVENT_SEND_COMP);
        std::this_thread::sleep_for(round * 1us);
        uct.close_interface();
        ASSERT_EQ(done.calls, 1);
        ASSERT_HOLDS(local, remote.buffer);
    }
}

} // namespace
} // namespace ucxze::test
