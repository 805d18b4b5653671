// Peers that die or are paused, and copies that never end.
#include "test/ipc/stalled_put.h"
#include "test/support/fixtures/rig.h"
#include "test/support/fixtures/two_cards.h"

#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <random>
#include <thread>

namespace ucxze::test
{
namespace
{

using ipc_peers = two_cards;

constexpr ucp_options with_peer_errors{.error_mode = UCP_ERR_HANDLING_MODE_PEER};

SUITE_TAGS(ipc_peers, "own_machine threads");

TEST_F(ipc_peers, ze_ipc_is_chosen_on_endpoints_with_peer_error_handling)
{
    SKIP_BEFORE_UCX(19);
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
    SKIP_BEFORE_UCX(19);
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

/// The peer is paused in the middle of its copy, and our buffer is put to another use.
duration force_close_on_a_paused_peer(bool peer_writes)
{
    peer_process peer([peer_writes](peer_channel& parent) {
        devices();
        ucp_stack ucp(parent, with_peer_errors);
        const app_buffer buffer(peer_writes ? pageable : ze_device, unpooled);
        const auto start = [&] { return peer_writes ? ucp.send(buffer) : ucp.receive(buffer); };
        ASSERT_OK(ucp.wait(start()));
        parent.barrier();
        held_copies stalled;
        ucs_status_ptr_t request = start();
        ucp.progress_until("the copy", [] { return simulator()->pending() > 0; });
        parent.while_waiting = nullptr;
        parent.barrier();
        parent.barrier();
        stalled.release();
        EXPECT_NE(ucp.wait(request), UCS_OK);
        ucp.force_close();
        take_complaints();
        parent.barrier();
    });
    ucp_stack ucp(peer.channel(), with_peer_errors);
    app_buffer buffer(first_card, unpooled);
    const auto start = [&] { return peer_writes ? ucp.receive(buffer) : ucp.send(buffer); };
    EXPECT_OK(ucp.wait(start()));
    peer.channel().barrier();
    ucs_status_ptr_t request = start();
    peer.channel().barrier();
    peer.process().pause();
    const duration delay = time_of([&] {
        ucp.force_close();
        EXPECT_NE(ucp.wait(request), UCS_OK);
    });
    buffer.fill();
    peer.process().resume();
    peer.channel().barrier();
    peer.channel().barrier();
    EXPECT_HOLDS(buffer, buffer.seed());
    return delay;
}

TEST_F(ipc_peers, force_closing_on_a_paused_one_is_prompt_and_it_does_no_harm_when_it_resumes)
{
    for (const bool peer_writes : {false, true}) {
        TRACE((peer_writes ? "it writes" : "it reads"));
        expect_within(1s, [=] { return force_close_on_a_paused_peer(peer_writes); });
    }
}

TEST_F(ipc_peers, a_worker_can_be_flushed_after_a_get_from_one_that_has_died)
{
    ucp_sender from;
    from.peer.kill();
    EXPECT_NE(from.ucp.wait(from.get(from.ucp.unpack(from.packed).get())), UCS_OK);
    const ucp_request_param_t plain{};
    from.ucp.wait(ucp_worker_flush_nbx(from.ucp.worker(), &plain));
    take_messages("the peer has ended");
}

TEST_F(ipc_peers, a_receive_ends_whose_sender_is_killed_with_most_of_a_message_unsent)
{
    constexpr size_t size = 200 * kib; // which UCP would send in eager fragments
    const scoped_variables setting({"UCX_TCP_SNDBUF=8K", "UCX_TCP_RCVBUF=8K"});
    peer_process peer([](peer_channel& parent) {
        devices();
        const ucp_stack ucp(parent, with_peer_errors);
        const app_buffer buffer(pageable, size);
        CHECKED(ucp.wait(ucp.send(buffer)));
        parent.barrier();
        parent.while_waiting = nullptr;
        ucp.send(buffer);
        parent.barrier();
        pause();
    });
    const ucp_stack ucp(peer.channel(), with_peer_errors);
    const app_buffer buffer(first_card, size);
    CHECKED(ucp.wait(ucp.receive(buffer)));
    ucs_status_ptr_t request = ucp.receive(buffer);
    peer.channel().barrier();
    peer.channel().barrier();
    for (int poll = 0; poll < 1000; ++poll) {
        ucp_worker_progress(ucp.worker());
    }
    peer.kill();
    EXPECT_NE(ucp.wait(request), UCS_OK);
}

TEST_F(ipc_peers, every_matched_receive_ends_whenever_its_sender_is_killed)
{
    const uint64_t first_seed = number_from("TEST_FIRST_SEED", 0);
    for (uint64_t seed = first_seed; seed < first_seed + number_from("TEST_SEEDS", 12); ++seed) {
        std::mt19937_64 random(seed);
        const memory_kind from = all_kinds[random() % 4];
        const memory_kind to = from == ze_device ? all_kinds[random() % 4] : ze_device;
        const size_t size = size_t{64} << random() % 17;
        TRACE("seed " << seed << ": " << size << " bytes from " << from << " to " << to);
        peer_process peer([=](peer_channel& parent) {
            devices();
            const ucp_stack ucp(parent, with_peer_errors);
            const app_buffer buffer(from, size);
            parent.send(buffer.seed());
            while (ucp.wait(ucp_tag_send_sync_nbx(ucp.ep(), buffer.data(), size, 0,
                                                  std::array{parameters(buffer)}.data())) ==
                   UCS_OK) {
            }
        });
        const ucp_stack ucp(peer.channel(), with_peer_errors);
        const auto sent = peer.channel().receive<uint64_t>();
        const app_buffer buffer(to, size);
        std::jthread killer([&, delay = random() % 20'000 * 1us] {
            std::this_thread::sleep_for(delay);
            ::kill(peer.process().pid(), SIGKILL);
        });
        while (ucp.endpoint_error() == UCS_OK) {
            ucs_status_ptr_t request = ucp.receive(buffer);
            ucp.progress_until("the receive or the error", [&] {
                return ucp.endpoint_error() != UCS_OK || !UCS_PTR_IS_PTR(request) ||
                       ucp_request_check_status(request) != UCS_INPROGRESS;
            });
            if (UCS_PTR_IS_PTR(request)) {
                ucp_request_cancel(ucp.worker(), request); // ends it only if nothing has matched
            }
            if (ucp.wait(request) == UCS_OK) {
                ASSERT_HOLDS(buffer, sent);
            }
        }
        killer.join();
        peer.kill();
        ucp_tag_recv_info_t unreceived{};
        while (ucp_tag_probe_nb(ucp.worker(), 0, 0, 0, &unreceived) != nullptr) {
            ucp.wait(ucp.receive(buffer));
        }
        take_complaints();
    }
}

TEST_F(ipc_peers, a_card_that_is_full_during_the_first_message_gets_ze_ipc_later)
{
    on_two_ranks([](peer_channel& channel, int rank) {
        conversation talk(channel, rank);
        app_buffer buffer(first_card, unpooled);
        set_mode(&zesim::modes::capacity, simulator()->live().device_bytes);
        for (int round = 0; round < 5; ++round) {
            EXPECT_EQ(talk.move(operation::tag, buffer).by_ipc, 0U);
            buffer.fill();
        }
        set_mode(&zesim::modes::capacity, 1024 * mib);
        wait_until("ze_ipc", [&] {
            buffer.fill();
            return talk.move(operation::tag, buffer).by_ipc == buffer.size();
        });
        take_messages("OUT_OF_DEVICE_MEMORY");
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
