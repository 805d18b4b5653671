// Copies get past the application's own work on their engines.
#include "test/support/support.h"

namespace ucxze::test
{
namespace
{

class rings : public testing::Test
{
protected:
    void SetUp() override { SKIP_UNLESS_QUEUES_CAN_WAIT(); }
};

SUITE_TAGS(rings, "ordering");

TEST_F(rings, every_pair_gets_past_and_nothing_is_copied_again_afterwards)
{
    const uct_stack uct;
    for (const kind_pair pair : all_pairs()) {
        for (const size_t size : {5 * kib, 4 * mib + 1}) {
            TRACE(pair << ", " << size << " bytes");
            app_buffer source(pair.source, size);
            const app_buffer destination(pair.destination, size);
            ASSERT_OK(uct.copy(rma_op::put, destination, source));
            source.fill();
            const uint64_t sent = source.seed();
            {
                const blocked_engines waiting;
                ASSERT_OK(uct.copy(rma_op::put, destination, source));
                if (!source.place().on_gpu()) {
                    source.fill();
                }
            }
            EXPECT_HOLDS(destination, sent);
        }
    }
}

TEST_F(rings, a_wait_that_is_queued_between_two_posts_holds_up_neither)
{
    const uct_stack uct;
    const app_buffer source(ze_host, mib);
    const std::array<app_buffer, 2> destinations{{{ze_device, mib}, {ze_device, mib}}};
    counted_completion both(2);
    both.posted(uct.post(rma_op::put, source, destinations[0], &both));
    {
        const blocked_engines waiting;
        both.posted(uct.post(rma_op::put, source, destinations[1], &both));
        ASSERT_OK(uct.wait(both));
    }
    EXPECT_HOLDS(destinations[0], source);
    EXPECT_HOLDS(destinations[1], source);
}

TEST_F(rings, the_copy_engine_is_used_again_once_it_is_free)
{
    if (!devices()[0].has_copy_only_group()) {
        GTEST_SKIP() << "needs a copy-only queue group";
    }
    const uct_stack uct;
    const app_buffer source(ze_host, mib);
    const app_buffer destination(ze_device, mib);
    loader_spy spy;
    const auto group_of_a_copy = [&] {
        CHECKED(uct.copy(rma_op::put, destination, source));
        return spy.take().copies.back().engine.group();
    };
    {
        const blocked_engines waiting;
        EXPECT_EQ(group_of_a_copy(), engine_group::compute);
        EXPECT_EQ(event_count("ring_detours"), 1U);
    }
    wait_until("a copy on the copy engine",
               [&] { return group_of_a_copy() == engine_group::copy_only; });
    EXPECT_HOLDS(destination, source);
}

TEST_F(rings, so_do_the_probes_of_a_first_copy_between_devices)
{
    const uct_stack uct;
    const app_buffer source(ze_device, mib);
    const app_buffer destination({ze_device, other_device()}, mib);
    {
        const blocked_engines waiting;
        ASSERT_OK(uct.copy(rma_op::put, destination, source));
    }
    EXPECT_HOLDS(destination, source);
}

TEST_F(rings, an_interface_closes_while_its_ring_is_blocked_and_leaves_nothing_behind)
{
    const app_buffer source(ze_host, mib);
    const app_buffer destination(ze_device, mib);
    uct_stack uct;
    {
        const blocked_engines waiting;
        ASSERT_OK(uct.copy(rma_op::put, destination, source));
        uct.close_interface();
    }
    EXPECT_HOLDS(destination, source);
}

TEST_F(rings, without_the_check_a_copy_waits_its_turn)
{
    if (!devices()[0].has_copy_only_group()) {
        GTEST_SKIP() << "needs a copy-only queue group";
    }
    const scoped_variables setting({"UCX_ZE_RING_CHECK=n"});
    const uct_stack uct;
    const app_buffer source(ze_device, mib);
    const app_buffer destination(ze_host, mib);
    counted_completion copy;
    {
        const blocked_engines waiting;
        copy.posted(uct.post(rma_op::put, source, destination, &copy));
        uct.progress_a_while();
        EXPECT_FALSE(copy.done());
    }
    ASSERT_OK(uct.wait(copy));
    EXPECT_HOLDS(destination, source);
}

} // namespace
} // namespace ucxze::test
