// Keys that are invalidated while peers hold or use them.
#include "test/ipc/stalled_put.h"
#include "test/support/fixtures/rig.h"
#include "test/support/fixtures/two_cards.h"

#include <atomic>
#include <future>
#include <thread>

namespace ucxze::test
{
namespace
{

using key_holders = two_cards;
using key_threads = two_cards;

SUITE_TAGS(key_holders, "own_machine threads");

void expect_invalidation_to_wait_for(site& owner, const offer& shared,
                                     const std::function<void()>& event)
{
    auto invalidation = std::async(std::launch::async, [&] { owner.invalidate(shared); });
    EXPECT_EQ(invalidation.wait_for(150ms), std::future_status::timeout);
    event();
    invalidation.get();
}

TEST_F(key_holders, invalidation_waits_for_a_copy_under_way_and_then_the_key_is_dead)
{
    site here;
    remote_site importer;
    const offer shared = here.share({first_card, unpooled});
    const uint64_t seed = start_stalled_put(importer, shared);
    expect_invalidation_to_wait_for(
        here, shared, [&] { importer.call([](site&) { simulator()->release_copies(); }); });
    EXPECT_HOLDS(here.buffer(shared), seed);

    // A second key brings the memory back into the importer's cache.
    offer second = here.share(here.buffer(shared));
    second.seed = seed;
    importer.call([=](site& there) {
        EXPECT_EQ(there.fetch(second), "copy");
        EXPECT_EQ(there.uct.transfer(rma_op::put, app_buffer(ze_host, 64), there.hold(shared)),
                  UCS_ERR_INVALID_ADDR);
        EXPECT_EQ(there.try_unpack(shared), UCS_ERR_UNREACHABLE);
        EXPECT_EQ(take_messages("no longer registered").size(), 2U);
    });
    EXPECT_HOLDS(here.buffer(shared), seed);
}

TEST_F(key_holders, invalidation_cuts_off_a_paused_importer_whose_other_keys_then_still_work)
{
    SKIP_BEFORE_UCX(19);
    site here;
    remote_site importer;
    const offer kept = here.share({first_card, unpooled});
    importer.call([=](site& there) { there.hold(kept); });
    expect_within(1s, [&] {
        const offer shared = here.share({first_card, unpooled});
        importer.call([=](site& there) { there.hold(shared); });
        importer.peer.process().pause();
        const duration delay = time_of([&] { here.invalidate(shared); });
        importer.peer.process().resume();
        importer.call([=](site& there) {
            EXPECT_EQ(there.uct.transfer(rma_op::put, app_buffer(ze_host, 64), there.hold(shared)),
                      UCS_ERR_INVALID_ADDR);
            take_messages("no longer registered");
            EXPECT_EQ(there.fetch(kept), "copy");
        });
        EXPECT_HOLDS(here.buffer(shared), shared.seed);
        return delay;
    });
}

TEST_F(key_holders, a_transfer_whose_lease_was_revoked_waits_for_a_paused_one_and_no_call_does)
{
    site_pair pair;
    const offer remote = pair.owner.share(first_card, unpooled);
    const remote_start start = pair.here.hold(remote);
    pair.owner.call([remote](site& there) { there.invalidate(there.share(there.buffer(remote))); });
    pair.owner.peer.process().pause();
    const app_buffer local(ze_host, remote.size);
    counted_completion get;
    get.posted(pair.here.uct.post(rma_op::get, local, start, &get));
    std::this_thread::sleep_for(1s); // past the first attempt
    pair.here.uct.progress_a_while();
    EXPECT_FALSE(get.done());
    pair.owner.peer.process().resume();
    EXPECT_OK(pair.here.uct.wait(get));
    EXPECT_HOLDS(local, remote.seed);
}

SUITE_TAGS(key_threads, "own_machine threads");

TEST_F(key_threads, a_key_keeps_working_while_others_to_its_memory_are_invalidated)
{
    site_pair pair;
    const offer lasting = pair.owner.share(first_card, 20 * kib);
    const remote_start start = pair.here.hold(lasting);
    std::atomic<bool> is_over{false};
    in_threads(3, [&](int index) {
        if (index == 0) {
            const owned<void*> ending(&is_over, [&](void*) { is_over = true; });
            for (int round = 0; round < 200; ++round) {
                pair.owner.call(
                    [=](site& there) { there.invalidate(there.share(there.buffer(lasting))); });
            }
            return;
        }
        const uct_stack uct(transport_id::ze_ipc);
        do {
            const app_buffer local(ze_host, lasting.size);
            const remote_key own = uct.unpack(lasting.packed());
            ASSERT_OK(uct.transfer(rma_op::get, local,
                                   index == 1 ? start : remote_start(start.address, own.get())));
            ASSERT_HOLDS(local, lasting.seed);
        } while (!is_over);
    });
}

} // namespace
} // namespace ucxze::test
