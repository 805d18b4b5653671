// Completion, flush, fence and wake-up, which both transports get from the same engines.
#include "test/support/support.h"

#include <poll.h>

namespace ucxze::test
{
namespace
{

class completion : public testing::TestWithParam<transport_id>
{
protected:
    completion() : uct_(GetParam()), remote_(uct_, GetParam(), {ze_device, size}) {}

    /// Makes the queues and passes any probe, so that held copies are the test's own.
    void warm_up()
    {
        CHECKED(uct_.transfer(rma_op::get, pinned_, remote_.at()));
        CHECKED(uct_.transfer(rma_op::get, device_, remote_.at()));
        CHECKED(uct_.transfer(rma_op::put, pinned_, remote_.at()));
        pinned_.fill();
        device_.fill();
    }

    bool event_arrives(std::chrono::milliseconds limit)
    {
        pollfd request{-1, POLLIN, 0};
        CHECKED(uct_iface_event_fd_get(uct_.iface(), &request.fd));
        return poll(&request, 1, static_cast<int>(limit.count())) == 1;
    }

    /// Progresses only when the interface says that there is something to do.
    void sleep_until(const counted_completion& awaited)
    {
        wait_until("a completion", [&] {
            if (uct_iface_event_arm(uct_.iface(), UCT_EVENT_SEND_COMP) == UCS_OK) {
                check(event_arrives(patience), "waiting on the event fd");
            }
            uct_.progress();
            return awaited.done();
        });
    }

    /// Host to device, then device to device, which is another engine, with a fence between.
    void post_fenced_chain(bool whole_interface)
    {
        uct_.post(rma_op::put, pinned_, remote_.at(), nullptr);
        CHECKED(whole_interface ? uct_iface_fence(uct_.iface(), 0) : uct_ep_fence(uct_.ep(), 0));
        uct_.post(rma_op::get, device_, remote_.at(), nullptr);
    }

    static constexpr size_t size = mib;
    uct_stack uct_;
    own_target remote_;
    app_buffer pinned_{ze_host, size};
    app_buffer device_{ze_device, size};
};

INSTANTIATE_TEST_SUITE_P(, completion, testing::Values(transport_id::ze_copy, transport_id::ze_ipc),
                         [](const auto& instance) { return name_of(instance.param); });

TEST_P(completion, posting_and_progress_never_wait_for_the_device)
{
    SKIP_UNLESS_SIMULATED();
    warm_up();
    loader_spy spy;
    counted_completion done;
    held_copies held;
    EXPECT_EQ(uct_.post(rma_op::put, pinned_, remote_.at(), &done), UCS_INPROGRESS);
    uct_.progress_a_while();
    EXPECT_FALSE(done.done());
    held.release();
    EXPECT_OK(uct_.wait(done));
    EXPECT_EQ(spy.take().blocking_waits, 0U);
    EXPECT_HOLDS(remote_.buffer, pinned_);
}

TEST_P(completion, thousands_outstanding_each_complete_once_and_before_the_flush)
{
    constexpr size_t count = 4096;
    constexpr size_t piece = size / count;
    const app_buffer heap(pageable, size);
    device_.fill(heap.seed());
    pinned_.fill(heap.seed());
    const std::array<const app_buffer*, 3> sources{&pinned_, &device_, &heap};
    std::vector<counted_completion> completions(count);
    const traffic counted(GetParam());
    for (size_t i = 0; i < count; ++i) {
        const ucs_status_t result =
            uct_.post(rma_op::put, {sources[i % sources.size()]->data() + i * piece, piece},
                      remote_.at(i * piece), &completions[i]);
        ASSERT_FALSE(UCS_STATUS_IS_ERR(result)) << i << ": " << ucs_status_string(result);
    }
    const auto completed_once = [&] {
        return size_t(std::count_if(completions.begin(), completions.end(), [](const auto& one) {
            return one.calls == 1 && one.status == UCS_OK;
        }));
    };
    counted_completion flushed;
    flushed.on_done = [&] { EXPECT_EQ(completed_once(), count); };
    flushed.posted(uct_ep_flush(uct_.ep(), 0, &flushed));
    EXPECT_OK(uct_.wait(flushed));
    uct_.progress_a_while();
    EXPECT_EQ(completed_once(), count);
    EXPECT_EQ(flushed.calls, 1);
    EXPECT_EQ(counted.ops(), count);
    EXPECT_HOLDS(remote_.buffer, heap);
}

// Intel's driver 22.43 repeats old copies once an immediate list has carried about 6,300.
TEST_P(completion, thousands_one_at_a_time_never_repeat_an_earlier_copy)
{
    constexpr size_t piece = 8 * kib;
    warm_up();
    for (size_t round = 0; round < 8000; ++round) {
        const size_t offset = round * piece % size;
        ASSERT_OK(uct_.transfer(rma_op::get, {pinned_.data() + offset, piece}, remote_.at(offset)));
    }
    EXPECT_HOLDS(pinned_, remote_.buffer);
    pinned_.fill();
    ASSERT_OK(uct_.transfer(rma_op::get, app_buffer(ze_host, piece), remote_.at()));
    EXPECT_HOLDS(pinned_, pinned_.seed());
}

TEST_P(completion, thousands_are_accepted_while_the_device_is_stalled)
{
    SKIP_UNLESS_SIMULATED();
    warm_up();
    constexpr int count = 3000;
    const byte_vector before = remote_.buffer.read();
    counted_completion all(count);
    held_copies held;
    for (int i = 0; i < count; ++i) {
        const ucs_status_t result =
            uct_.post(rma_op::put, {pinned_.data(), 70 * kib}, remote_.at(), &all);
        ASSERT_EQ(result, UCS_INPROGRESS) << i;
    }
    held.release();
    EXPECT_OK(uct_.wait(all));
    byte_vector expected = pattern(pinned_.seed(), 70 * kib);
    expected.insert(expected.end(), before.begin() + 70 * kib, before.end());
    EXPECT_HOLDS(remote_.buffer, expected);
}

TEST_P(completion, an_idle_flush_is_done_at_once)
{
    warm_up();
    EXPECT_OK(uct_ep_flush(uct_.ep(), 0, nullptr));
    EXPECT_OK(uct_iface_flush(uct_.iface(), 0, nullptr));
}

TEST_P(completion, a_flush_covers_operations_without_a_completion)
{
    uct_.post(rma_op::get, pinned_, remote_.at(), nullptr);
    ASSERT_OK(uct_.flush());
    EXPECT_HOLDS(pinned_, remote_.buffer);

    pinned_.fill();
    uct_.post(rma_op::get, pinned_, remote_.at(), nullptr);
    wait_until("the interface's flush", [&] {
        uct_.progress();
        return uct_iface_flush(uct_.iface(), 0, nullptr) == UCS_OK;
    });
    EXPECT_HOLDS(pinned_, remote_.buffer);
}

TEST_P(completion, a_flush_waits_for_the_slowest_engine)
{
    SKIP_UNLESS_SIMULATED();
    warm_up();
    counted_completion flushed;
    held_copies held(1);
    uct_.post(rma_op::get, pinned_, remote_.at(), nullptr);
    uct_.progress_a_while();
    uct_.post(rma_op::get, device_, remote_.at(), nullptr);
    flushed.posted(uct_ep_flush(uct_.ep(), 0, &flushed));
    uct_.progress_a_while();
    EXPECT_FALSE(flushed.done());
    EXPECT_EQ(uct_ep_flush(uct_.ep(), 0, nullptr), UCS_INPROGRESS);
    EXPECT_EQ(uct_iface_flush(uct_.iface(), 0, nullptr), UCS_INPROGRESS);
    held.release();
    EXPECT_OK(uct_.wait(flushed));
    EXPECT_HOLDS(pinned_, remote_.buffer);
    EXPECT_HOLDS(device_, remote_.buffer);
}

TEST_TAGS(completion, a_fence_orders_copies_on_different_engines, "ordering");
TEST_P(completion, a_fence_orders_copies_on_different_engines)
{
    for (int round = 0; round < 20; ++round) {
        pinned_.fill();
        post_fenced_chain(round % 2 == 0);
        ASSERT_OK(uct_.flush());
        ASSERT_HOLDS(device_, pinned_) << "round " << round;
    }
}

TEST_TAGS(completion, a_fence_holds_back_what_follows_a_stalled_copy, "ordering");
TEST_P(completion, a_fence_holds_back_what_follows_a_stalled_copy)
{
    SKIP_UNLESS_SIMULATED();
    for (const bool whole_interface : {false, true}) {
        warm_up();
        const app_buffer few_bytes(pageable, 16);
        held_copies held(1);
        post_fenced_chain(whole_interface);
        uct_.post(rma_op::get, few_bytes, remote_.at(), nullptr);
        uct_.progress_a_while();
        held.release();
        ASSERT_OK(uct_.flush());
        EXPECT_HOLDS(device_, pinned_);
        EXPECT_HOLDS(few_bytes, pinned_);
    }
}

TEST_P(completion, a_callback_may_post_again)
{
    counted_completion first;
    counted_completion second;
    first.on_done = [&] { uct_.post(rma_op::get, device_, remote_.at(), &second); };
    uct_.post(rma_op::put, pinned_, remote_.at(), &first);
    EXPECT_OK(uct_.wait(second));
    EXPECT_HOLDS(device_, pinned_);
}

TEST_TAGS(completion, the_event_fd_wakes_a_sleeping_worker, "threads");
TEST_P(completion, the_event_fd_wakes_a_sleeping_worker)
{
    ASSERT_NE(uct_.iface_attributes().cap.event_flags & UCT_IFACE_FLAG_EVENT_SEND_COMP, 0U);
    for (const memory_kind kind : all_kinds) {
        for (const size_t length : {size_t{100}, size}) {
            const app_buffer local(kind, length);
            counted_completion done;
            uct_.post(rma_op::get, local, remote_.at(), &done);
            if (!done.done()) {
                sleep_until(done);
            }
            EXPECT_OK(done.status);
            EXPECT_HOLDS(local, remote_.buffer);
        }
    }
    wait_until("arming",
               [&] { return uct_iface_event_arm(uct_.iface(), UCT_EVENT_SEND_COMP) == UCS_OK; });
    EXPECT_FALSE(event_arrives(std::chrono::milliseconds(20))) << "woken with nothing to do";
}

TEST_TAGS(completion, a_worker_can_sleep_while_a_copy_is_under_way, "threads");
TEST_P(completion, a_worker_can_sleep_while_a_copy_is_under_way)
{
    SKIP_UNLESS_SIMULATED();
    warm_up();
    counted_completion done;
    held_copies held;
    uct_.post(rma_op::get, pinned_, remote_.at(), &done);
    wait_until("arming", [&] {
        uct_.progress();
        return uct_iface_event_arm(uct_.iface(), UCT_EVENT_SEND_COMP) == UCS_OK;
    });
    held.release();
    EXPECT_TRUE(event_arrives(patience));
    EXPECT_OK(uct_.wait(done));
    EXPECT_HOLDS(pinned_, remote_.buffer);
}

TEST_P(completion, queues_lists_and_events_are_reused)
{
    const auto put_often = [this](int rounds) {
        for (int round = 0; round < rounds; ++round) {
            ASSERT_OK(uct_.transfer(rma_op::put, {pinned_.data(), 128 * kib}, remote_.at()));
        }
    };
    loader_spy spy;
    put_often(2);
    EXPECT_FALSE(spy.take().queues.empty());
    put_often(100);
    const sightings seen = spy.take();
    EXPECT_GE(seen.copies.size(), 100U);
    EXPECT_EQ(seen.queues.size() + seen.lists + seen.events, 0U);
}

} // namespace
} // namespace ucxze::test
