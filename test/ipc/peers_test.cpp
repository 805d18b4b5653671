// Peers that die or are paused, copies that never end, and keys that are invalidated.
#include "test/support/fixtures/two_cards.h"

#include <sys/wait.h>
#include <unistd.h>

#include <thread>

#include <atomic>
#include <future>

namespace ucxze::test
{
namespace
{

using ipc_peers = two_cards;
using key_threads = two_cards;

constexpr ucp_options with_peer_errors{.error_mode = UCP_ERR_HANDLING_MODE_PEER};

SUITE_TAGS(ipc_peers, "own_machine threads");

TEST_F(ipc_peers, ze_ipc_is_chosen_on_endpoints_with_peer_error_handling)
{
    on_two_ranks([](peer_channel& channel, int rank) {
        conversation talk(channel, rank, with_peer_errors);
        for (const operation how : all_operations) {
            EXPECT_EQ(talk.move(how, second_card, first_card, unpooled).by_ipc, unpooled);
        }
    });
}

/// A UCP peer that has started to send a buffer, and has given out a key to it.
struct ucp_sender {
    ucp_sender()
    {
        CHECKED(ucp.wait(ucp.receive(app_buffer(pageable, 8), 1))); // it follows the large one
    }

    ucp_sender(const ucp_sender&) = delete;
    ucp_sender& operator=(const ucp_sender&) = delete;
    ~ucp_sender()
    {
        // UCP warns of a message that nobody took.
        ucp_tag_recv_info_t unreceived{};
        if (ucp_tag_probe_nb(ucp.worker(), 0, 0, 0, &unreceived) != nullptr) {
            EXPECT_NO_THROW(ucp.wait(ucp.receive({nullptr, 0})));
        }
    }

    ucs_status_ptr_t get(ucp_rkey_h key) const
    {
        return ucp.post(rma_op::get, local, address, key);
    }

    peer_process peer{[](peer_channel& parent) {
        const ucp_stack ucp(parent, with_peer_errors);
        const app_buffer buffer(first_card, unpooled);
        const auto memh = ucp.map(buffer);
        parent.send(buffer.seed());
        parent.send(buffer.address());
        parent.send_bytes(ucp.pack(memh.get()));
        EXPECT_OK(ucp.wait_all({ucp.send(buffer), ucp.send(app_buffer(pageable, 8), 1)}));
        parent.barrier();
    }};
    ucp_stack ucp{peer.channel(), with_peer_errors};
    uint64_t seed = peer.channel().receive<uint64_t>();
    uint64_t address = peer.channel().receive<uint64_t>();
    byte_vector packed = peer.channel().receive_bytes();
    app_buffer local{first_card, unpooled};
};

TEST_F(ipc_peers, one_that_dies_before_the_import_gives_an_error)
{
    for (const operation how : {operation::tag, operation::get}) {
        TRACE(operation_names[size_t(how)]);
        expect_within(5s, [how] {
            ucp_sender from;
            from.peer.kill();
            return time_of([&] {
                const auto key = how == operation::get ? from.ucp.unpack(from.packed) : nullptr;
                EXPECT_NE(from.ucp.wait(key ? from.get(key.get()) : from.ucp.receive(from.local)),
                          UCS_OK);
                expect_logged_once("the peer has ended", "UCX_ZE_IPC_SOCKET_DIR");
            });
        });
    }
}

TEST_F(ipc_peers, one_that_dies_in_mid_copy_gives_the_bytes_or_an_error_and_is_unmapped)
{
    for (const operation how : {operation::tag, operation::get}) {
        TRACE(operation_names[size_t(how)]);
        expect_within(5s, [how] {
            ucp_sender from;
            const auto key = from.ucp.unpack(from.packed);
            const traffic ipc(transport_id::ze_ipc);
            held_copies stalled;
            ucs_status_ptr_t request =
                how == operation::get ? from.get(key.get()) : from.ucp.receive(from.local);
            wait_until("the copy", [&] {
                return ucp_worker_progress(from.ucp.worker()) == 0 && ipc.ops() == 1;
            });
            from.peer.kill();
            return time_of([&] {
                wait_until("the error handler", [&] {
                    return ucp_worker_progress(from.ucp.worker()) == 0 &&
                           from.ucp.endpoint_error() != UCS_OK;
                });
                stalled.release();
                if (from.ucp.wait(request) == UCS_OK) {
                    EXPECT_HOLDS(from.local, from.seed);
                }
                expect_imports(0);
            });
        });
    }
}

TEST_F(ipc_peers, a_key_that_outlives_its_owner_gives_an_error)
{
    expect_within(5s, [] {
        ucp_sender from;
        const auto key = from.ucp.unpack(from.packed);
        expect_imports(1);
        from.peer.kill();
        return time_of([&] {
            expect_imports(0);
            EXPECT_NE(from.ucp.wait(from.get(key.get())), UCS_OK);
            EXPECT_HOLDS(from.local, from.local.seed());
            wait_until("the error handler", [&] {
                return ucp_worker_progress(from.ucp.worker()) == 0 &&
                       from.ucp.endpoint_error() != UCS_OK;
            });
        });
    });
}

TEST_F(ipc_peers, a_forked_child_does_not_hide_its_parents_death)
{
    site_pair pair;
    pair.here.fetch(pair.owner.share(first_card, unpooled));
    expect_imports(1);
    pair.owner.call([](site&) {
        if (fork() == 0) {
            char nothing = 0; // it lives until the test closes the channel
            _exit(static_cast<int>(read(child_process::child_fd, &nothing, 1)));
        }
    });
    pair.owner.peer.kill();
    expect_imports(0);
}

TEST_F(ipc_peers, a_paused_one_delays_unpacking_once_and_by_under_a_second)
{
    site_pair pair;
    const offer cached = pair.owner.share(first_card, unpooled);
    pair.here.fetch(cached);
    expect_within(1s, [&] {
        const offer fresh = pair.owner.share(first_card, unpooled);
        pair.owner.peer.process().pause();
        const duration delay = time_of([&] {
            for (int attempt = 0; attempt < 5; ++attempt) {
                EXPECT_EQ(pair.here.try_unpack(fresh), UCS_ERR_UNREACHABLE);
            }
        });
        EXPECT_EQ(pair.here.fetch(cached), "copy");
        pair.owner.peer.process().resume();
        wait_until("the owner", [&] { return pair.here.try_unpack(fresh) == UCS_OK; });
        EXPECT_EQ(pair.here.fetch(fresh), "copy");
        return delay;
    });
    expect_logged_once("paused", "when it runs again");
}

TEST_F(ipc_peers, transfers_from_a_paused_one_complete_when_it_resumes)
{
    ucp_sender from;
    from.peer.process().pause();
    const app_buffer received(first_card, unpooled);
    const auto key = from.ucp.unpack(from.packed);
    const std::vector requests{from.ucp.receive(received), from.get(key.get())};
    while (ucp_worker_progress(from.ucp.worker()) > 0) {
    }
    from.peer.process().resume();
    EXPECT_OK(from.ucp.wait_all(requests));
    EXPECT_HOLDS(received, from.seed);
    EXPECT_HOLDS(from.local, from.seed);
    from.peer.channel().barrier();
    expect_logged_once("paused", "when it runs again");
}

/// Leaves a put of the importer's under way, on an engine that has stalled. Returns its seed.
uint64_t start_stalled_put(remote_site& importer, const offer& target)
{
    return importer.call([=](site& there) {
        const offer source = there.share({first_card, target.size});
        const remote_start start = there.hold(target);
        simulator()->hold_copies();
        EXPECT_EQ(there.uct.post(rma_op::put, there.buffer(source), start, nullptr),
                  UCS_INPROGRESS);
        return source.seed;
    });
}

void expect_invalidation_to_wait_for(site& owner, const offer& shared,
                                     const std::function<void()>& event)
{
    auto invalidation = std::async(std::launch::async, [&] { owner.invalidate(shared); });
    EXPECT_EQ(invalidation.wait_for(150ms), std::future_status::timeout);
    event();
    invalidation.get();
}

TEST_F(ipc_peers, invalidation_waits_for_a_copy_under_way_and_then_the_key_is_dead)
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

TEST_F(ipc_peers, invalidation_waits_for_a_paused_importer_until_it_resumes_or_dies)
{
    site here;
    remote_site importer;
    for (const bool dies : {false, true}) {
        const offer shared = here.share({first_card, unpooled});
        importer.call([=](site& there) { there.fetch(shared); });
        importer.peer.process().pause();
        expect_invalidation_to_wait_for(
            here, shared, [&] { dies ? importer.peer.kill() : importer.peer.process().resume(); });
        here.free(shared);
        EXPECT_EQ(simulator()->live().retained_bytes, 0);
    }
}

TEST_F(ipc_peers, a_transfer_whose_lease_was_revoked_waits_for_a_paused_one_and_no_call_does)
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

TEST_F(ipc_peers, a_lost_device_ends_the_copy_and_its_flush_with_an_error)
{
    site here;
    remote_site importer;
    start_stalled_put(importer, here.share({first_card, unpooled}));
    importer.call([](site& there) {
        simulator()->lose_device();
        EXPECT_EQ(there.uct.flush(), UCS_ERR_NO_DEVICE);
        expect_logged_once("ZE_RESULT_ERROR_DEVICE_LOST", "GPU0");
    });
}

TEST_F(ipc_peers, a_copy_that_never_ends_is_reported_and_closing_returns)
{
    // What a hung engine may still touch is left behind on purpose.
    in_fresh_process({"UCX_ZE_TIMEOUT=200ms", "ASAN_OPTIONS=detect_leaks=0"}, [] {
        const auto* local = new app_buffer(ze_host, 123456);
        {
            site_pair pair;
            const remote_start start = pair.here.hold(pair.owner.share(first_card, local->size()));
            simulator()->hold_copies();
            EXPECT_EQ(pair.here.uct.post(rma_op::get, *local, start, nullptr), UCS_INPROGRESS);
            std::vector<std::string> reports;
            wait_until("the report", [&] { return !(reports = take_messages("overdue")).empty(); });
            const std::string peer = "process " + std::to_string(pair.owner.peer.process().pid());
            for (const std::string& part :
                 {peer, std::string("copy engine of GPU0"), std::string("123456 bytes")}) {
                EXPECT_NE(reports[0].find(part), std::string::npos) << reports[0];
            }
        }
        EXPECT_GT(simulator()->pending(), 0U);
        take_messages("LEAK");
    });
}

} // namespace
} // namespace ucxze::test
