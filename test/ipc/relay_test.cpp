// Memory that its owner copies to and from a plain window, because the driver may compress it.
#include "test/support/fixtures/two_cards.h"

#include <deque>

namespace ucxze::test
{
namespace
{

/// Runs `body(site_pair&)` where the owner relays, and never progresses its worker.
template <class Body>
void with_relay(Body body)
{
    in_fresh_process({"ZESIM_PROFILE=bmg", "ZESIM_CARDS=1", "ZESIM_HANDLES=offset"}, [body] {
        site_pair pair;
        pair.round_trip(first_card, first_card);
        if (event_count("relays") == 0) {
            GTEST_SKIP() << "needs a driver that hides its compression";
        }
        body(pair);
    });
}

SUITE_TAGS(relay, "ordering threads");

TEST(relay, carries_far_more_at_once_than_its_window_holds)
{
    with_relay([](site_pair& pair) {
        std::vector<offer> remotes;
        std::vector<app_buffer> locals;
        for (size_t index = 0; index < 100; ++index) {
            const size_t size = index % 10 == 0 ? 3 * mib + index : 1 + index * 1999;
            remotes.push_back(pair.owner.share(first_card, size));
            locals.emplace_back(all_kinds[index % all_kinds.size()], size, index % 7);
        }
        const auto move_all = [&](rma_op direction) {
            counted_completion all(static_cast<int>(remotes.size()));
            for (size_t index = 0; index < remotes.size(); ++index) {
                all.posted(pair.here.uct.post(direction, locals[index],
                                              pair.here.hold(remotes[index]), &all));
            }
            CHECKED(pair.here.uct.wait(all));
        };
        move_all(rma_op::get);
        for (size_t index = 0; index < remotes.size(); ++index) {
            EXPECT_HOLDS(locals[index], remotes[index].seed);
            locals[index].fill();
        }
        move_all(rma_op::put);
        for (size_t index = 0; index < remotes.size(); ++index) {
            pair.owner.call([shared = remotes[index], seed = locals[index].seed()](site& there) {
                EXPECT_HOLDS(there.buffer(shared), seed);
            });
        }
    });
}

TEST(relay, a_fence_puts_a_get_after_a_put)
{
    with_relay([](site_pair& pair) {
        const offer remote = pair.owner.share(first_card, 5 * mib);
        const app_buffer written(first_card, remote.size);
        const app_buffer read(ze_host, remote.size);
        counted_completion both(2);
        both.posted(pair.here.uct.post(rma_op::put, written, pair.here.hold(remote), &both));
        ASSERT_OK(uct_ep_fence(pair.here.uct.ep(), 0));
        both.posted(pair.here.uct.post(rma_op::get, read, pair.here.hold(remote), &both));
        ASSERT_OK(pair.here.uct.wait(both));
        EXPECT_HOLDS(read, written);
    });
}

TEST(relay, waits_for_a_stopped_owner_and_fails_once_when_it_dies)
{
    with_relay([](site_pair& pair) {
        const offer remote = pair.owner.share(first_card, 9 * mib);
        const remote_start start = pair.here.hold(remote);
        for (const bool dies : {false, true}) {
            const app_buffer local(first_card, remote.size);
            counted_completion get;
            pair.owner.peer.process().pause();
            get.posted(pair.here.uct.post(rma_op::get, local, start, &get));
            pair.here.uct.progress_a_while();
            EXPECT_FALSE(get.done());
            dies ? pair.owner.peer.kill() : pair.owner.peer.process().resume();
            EXPECT_EQ(pair.here.uct.wait(get), dies ? UCS_ERR_CONNECTION_RESET : UCS_OK);
            EXPECT_HOLDS(local, dies ? local.seed() : remote.seed);
            pair.here.uct.progress_a_while();
            EXPECT_EQ(get.calls, 1);
        }
        EXPECT_EQ(take_messages("the peer has ended").size(), 1U);
    });
}

TEST(relay, a_key_whose_memory_was_freed_fails_and_writes_nothing_into_its_successor)
{
    with_relay([](site_pair& pair) {
        const offer freed = pair.owner.share(first_card, 5 * mib);
        const remote_start start = pair.here.hold(freed);
        pair.here.fetch(freed);
        pair.owner.free(freed);
        // Of another size: the driver may give the same size the same pages and identity.
        offer successor = pair.owner.share(first_card, freed.size + 4 * kib);
        EXPECT_EQ(pair.here.uct.transfer(rma_op::put, app_buffer(first_card, mib), start),
                  UCS_ERR_INVALID_ADDR);
        EXPECT_EQ(take_messages("freed").size(), 1U);
        pair.round_trip(first_card, successor);
    });
}

TEST(relay, threads_with_their_own_workers_share_one_window)
{
    with_relay([](site_pair& pair) {
        const std::array remotes{pair.owner.share(first_card, 3 * mib + 1),
                                 pair.owner.share(first_card, 200 * kib),
                                 pair.owner.share(first_card, 33)};
        in_threads(remotes.size(), [&](int thread) {
            site own;
            own.uct.connect(pair.owner.address);
            const offer& remote = remotes[thread];
            for (int round = 0; round < 15; ++round) {
                const app_buffer written(first_card, remote.size);
                const app_buffer read(ze_host, remote.size);
                ASSERT_OK(own.uct.transfer(rma_op::put, written, own.hold(remote)));
                ASSERT_OK(own.uct.transfer(rma_op::get, read, own.hold(remote)));
                ASSERT_HOLDS(read, written);
            }
        });
    });
}

} // namespace
} // namespace ucxze::test
