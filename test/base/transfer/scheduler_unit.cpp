// The order of operations, alone and with engines under it.
#include "base/transfer/scheduler.h"
#include "test/base/with_core.h"

namespace ucxze
{
namespace
{

/// Writes its name and status into a log when it is called.
struct logged_completion {
    completion get()
    {
        return {[](void* argument, ucs_status_t status) {
                    auto& self = *static_cast<logged_completion*>(argument);
                    self.log += self.name + std::string(status == UCS_OK ? " " : "! ");
                },
                this};
    }

    std::string& log;
    const char* name;
};

class op_orders : public testing::Test
{
protected:
    completion named(const char* name)
    {
        return completions_.emplace_back(logged_completion{log_, name}).get();
    }
    operation& post(ep_queue& on, completion on_end = {})
    {
        operation& copy = queues.make_copy(on, on_end);
        copy.bytes = 1;
        queues.add_outstanding(copy, queues.must_hold(copy));
        return copy;
    }
    /// Returns the completions that this makes due.
    std::string end(operation& copy, ucs_status_t status = UCS_OK)
    {
        copy.status = status;
        queues.end(copy);
        while (queues.undelivered() > 0) {
            const op_queues::ended due = queues.take_ended();
            due.on_end.call(due.on_end.argument, due.status);
        }
        return std::exchange(log_, {});
    }

    op_queues queues;
    ep_queue& near = queues.open("near");
    ep_queue& far = queues.open("far");

private:
    std::string log_;
    std::deque<logged_completion> completions_;
};

TEST_F(op_orders, a_flush_follows_what_was_posted_before_it_on_its_own_queue)
{
    operation& first = post(near, named("first"));
    operation& other = post(far, named("other"));
    EXPECT_EQ(queues.flush(&near, named("near")), UCS_INPROGRESS);
    EXPECT_EQ(queues.flush(nullptr, named("all")), UCS_INPROGRESS);
    operation& later = post(near, named("later"));
    EXPECT_EQ(end(first), "first near ");
    EXPECT_EQ(end(other), "other all ");
    EXPECT_EQ(end(later), "later ");
    EXPECT_EQ(queues.flush(nullptr, named("idle")), UCS_OK);
    EXPECT_FALSE(queues.has_operations());
}

TEST_F(op_orders, a_fence_holds_only_its_own_queue_and_releases_it_in_order)
{
    operation& before = post(near);
    queues.fence(&near);
    const std::array held{&post(near), &post(near)};
    end(post(far));
    EXPECT_EQ(queues.take_released(), nullptr);
    end(before);
    EXPECT_EQ(queues.take_released(), held[0]);
    EXPECT_EQ(queues.take_released(), held[1]);
    EXPECT_EQ(queues.take_released(), nullptr);
}

TEST_F(op_orders, a_failure_without_a_completion_goes_to_one_flush_even_after_its_queue_closed)
{
    end(post(near), UCS_ERR_IO_ERROR);
    EXPECT_EQ(queues.flush(&far, {}), UCS_OK);
    EXPECT_EQ(queues.flush(&near, {}), UCS_ERR_IO_ERROR);
    EXPECT_EQ(queues.flush(&near, {}), UCS_OK);

    operation& orphan = post(far);
    queues.close(far);
    end(orphan, UCS_ERR_NO_DEVICE);
    EXPECT_EQ(queues.flush(nullptr, {}), UCS_ERR_NO_DEVICE);
    EXPECT_EQ(queues.flush(nullptr, {}), UCS_OK);
}

class scheduling : public with_simulated_core
{
protected:
    ucs_status_t post(const memory_owner& to, const memory_owner& from)
    {
        copy_request request;
        request.to.set(find(to), find(to).base, bytes);
        request.from.set(find(from), find(from).base, bytes);
        request.bytes = bytes;
        return work.post(queue, std::move(request), done.get());
    }
    bool comes_to(const std::string& expected)
    {
        return eventually([&] {
            work.poll();
            work.deliver_one();
            return log == expected;
        });
    }

    std::string log;
    logged_completion done{log, "done"};
    scheduler work{transport::copy, parts->for_transfers(), 16};
    ep_queue& queue = work.open_queue("a test");
};

SUITE_TAGS(scheduling, "faults");

TEST_F(scheduling, a_fenced_copy_reads_what_the_one_before_wrote)
{
    const std::array memory{filled(1), filled(2), filled(3)};
    sim->hold_copies(1);
    EXPECT_EQ(post(memory[1], memory[0]), UCS_INPROGRESS);
    work.fence(&queue);
    EXPECT_EQ(post(memory[2], memory[1]), UCS_INPROGRESS);
    EXPECT_EQ(work.poll(), 0U);
    sim->release_copies();
    ASSERT_TRUE(comes_to("done done "));
    EXPECT_TRUE(holds(memory[2], 1));
}

TEST_F(scheduling, a_probe_that_hangs_holds_up_no_call_and_the_copy_is_staged_meanwhile)
{
    const memory_owner near = filled(1);
    const memory_owner far = filled(2, parts->gpus.tiles().back());
    const uint64_t copies = sim->calls("zeCommandListAppendMemoryCopy");
    sim->hold_copies(1);
    EXPECT_EQ(post(near, far), UCS_INPROGRESS);
    ASSERT_TRUE(eventually([&] { return sim->calls("zeCommandListAppendMemoryCopy") > copies; }));
    ASSERT_TRUE(comes_to("done "));
    EXPECT_GT(parts->service.pending(), 0U);
    sim->release_copies();
    EXPECT_TRUE(holds(near, 2));
}

} // namespace
} // namespace ucxze
