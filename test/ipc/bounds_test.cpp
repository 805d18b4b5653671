// What is cached stays within its caps, and what is freed is released.
#include "test/support/fixtures/two_cards.h"

#include <malloc.h>

#include <sys/resource.h>
#include <thread>
#include <unistd.h>

#include <fstream>

namespace ucxze::test
{
namespace
{

using ipc_bounds = two_cards;
using ipc_bounds_large = two_cards;

/// For this process and those that it starts.
void limit_files(rlim_t count)
{
    const rlimit limit{count, count};
    CHECKED(setrlimit(RLIMIT_NOFILE, &limit) == 0);
}

SUITE_TAGS(ipc_bounds, "own_machine");

TEST_F(ipc_bounds, each_cap_bounds_what_is_idle_and_spares_what_is_in_use)
{
    const std::vector<std::pair<const char*, int>> caps{{"UCX_ZE_IPC_CACHE_MAX_REGIONS=2", 2},
                                                        {"UCX_ZE_IPC_CACHE_MAX_SIZE=3M", 2},
                                                        {"UCX_ZE_IPC_EXPORT_MAX_REGIONS=2", 2},
                                                        {"UCX_ZE_IPC_EXPORT_MAX_SIZE=3M", 2},
                                                        {"UCX_ZE_IPC_ENABLE_CACHE=n", 0}};
    for (const auto& [cap, kept] : caps) {
        TRACE(cap);
        const scoped_variables setting({cap});
        site_pair pair;
        std::array<offer, 5> offers;
        for (offer& remote : offers) {
            remote = pair.owner.share(first_card, unpooled);
            pair.here.hold(remote);
        }
        loader_spy spy;
        for (const offer& remote : offers) {
            pair.here.fetch(remote);
        }
        EXPECT_EQ(spy.take().imports, 0U);
        expect_imports(offers.size());
        for (const offer& remote : offers) {
            pair.here.release(remote);
        }
        expect_imports(kept);
        EXPECT_EQ(pair.here.fetch(offers[0]), "copy");
        expect_imports(kept);
    }
}

TEST_F(ipc_bounds, a_full_cache_fails_none_of_the_messages_posted_at_once)
{
    const scoped_variables tiny(
        {"UCX_ZE_IPC_CACHE_MAX_REGIONS=2", "UCX_ZE_IPC_EXPORT_MAX_REGIONS=2", "UCX_ZE_CPU_MAP=y",
         "UCX_ZE_CPU_MAP_MAX_READ=4K", "UCX_RNDV_THRESH=256", "UCX_RNDV_SCHEME=get_zcopy"});
    on_two_ranks([](peer_channel& channel, int) {
        constexpr std::array<size_t, 4> slices{600, 9 * kib, 100 * kib, 2 * mib};
        constexpr size_t half = slices[0] + slices[1] + slices[2] + slices[3];
        const ucp_stack ucp(channel);
        const traffic ipc(transport_id::ze_ipc);
        // Each allocation is sent from its first half, and receives into its second.
        std::vector<app_buffer> buffers;
        while (buffers.size() < 8) {
            buffers.emplace_back(first_card, 2 * half);
        }
        std::vector<ucs_status_ptr_t> requests;
        for (const app_buffer& buffer : buffers) {
            uint8_t* start = buffer.data();
            for (const size_t size : slices) {
                const ucp_tag_t tag = requests.size();
                requests.push_back(ucp.send({start, size}, tag));
                requests.push_back(ucp.receive({start + half, size}, tag));
                start += size;
            }
        }
        EXPECT_OK(ucp.wait_all(requests));
        for (const app_buffer& buffer : buffers) {
            byte_vector expected = pattern(buffer.seed(), half);
            const byte_vector theirs = pattern(channel.exchange(buffer.seed()), half);
            expected.insert(expected.end(), theirs.begin(), theirs.end());
            EXPECT_HOLDS(buffer, expected);
        }
        EXPECT_EQ(ipc.bytes() + channel.exchange(ipc.bytes()), 2 * buffers.size() * half);
        wait_until("the caps to hold", [] { return simulator()->live().imports <= 2; });
    });
}

// A driver without zeMemPutIpcHandle keeps an fd for each export until the memory is freed.
TEST_F(ipc_bounds, exports_take_a_quarter_of_the_file_limit_and_the_rest_is_staged)
{
    in_fresh_process({"ZESIM_OLD_API=y", "ZESIM_HANDLES=legacy"}, [] {
        constexpr int64_t limit = 256;
        limit_files(limit);
        on_two_ranks([](peer_channel& channel, int rank) {
            conversation talk(channel, rank);
            std::vector<app_buffer> alive;
            int64_t direct = 0;
            while (alive.size() < limit / 3) {
                direct +=
                    talk.move(operation::get, alive.emplace_back(first_card, 64 * kib)).by_ipc > 0
                        ? 1
                        : 0;
            }
            EXPECT_GT(direct, limit / 5);
            EXPECT_LE(simulator()->live().exports, limit / 4);
            expect_logged_by_a_rank(channel, "all 64 file descriptors", "UCX_ZE_MAX_FDS");
        });
    });
}

TEST_F(ipc_bounds, an_owner_that_was_out_of_fds_serves_the_importer_that_waited)
{
    site_pair pair;
    const offer remote = pair.owner.share(first_card, unpooled);
    const auto set_owners_limit = [&pair](rlim_t count) {
        return pair.owner.call([count](site&) {
            rlimit limit{};
            getrlimit(RLIMIT_NOFILE, &limit);
            const rlim_t before = std::exchange(limit.rlim_cur, count);
            CHECKED(setrlimit(RLIMIT_NOFILE, &limit) == 0);
            return before;
        });
    };
    const rlim_t usual = set_owners_limit(3);
    EXPECT_EQ(pair.here.try_unpack(remote), UCS_ERR_UNREACHABLE);
    set_owners_limit(usual);
    const auto deadline = std::chrono::steady_clock::now() + patience;
    while (pair.here.try_unpack(remote) != UCS_OK) {
        ASSERT_LT(std::chrono::steady_clock::now(), deadline);
        usleep(10000);
    }
    EXPECT_EQ(pair.here.fetch(remote), "copy");
    expect_logged_once("does not answer", "CPU time");
}

TEST_F(ipc_bounds, connections_count_against_the_cap_on_fds)
{
    std::array<remote_site, 3> owners;
    const scoped_variables cap({"UCX_ZE_MAX_FDS=2"});
    const site here;
    here.fetch(owners[0].share(first_card, kib));
    here.fetch(owners[1].share(first_card, kib));
    const offer third = owners[2].share(first_card, kib);
    EXPECT_EQ(here.try_unpack(third), UCS_ERR_UNREACHABLE);
    owners[0].peer.finish();
    wait_until("a free connection", [&] { return here.try_unpack(third) == UCS_OK; });
    EXPECT_EQ(here.fetch(third), "copy");
    expect_logged_once("all 2 file descriptors", "UCX_ZE_MAX_FDS");
}

size_t mappings_of_device_memory()
{
    std::ifstream maps("/proc/self/maps");
    return lines_with({std::istreambuf_iterator<char>(maps), {}}, "zesim-card").size();
}

TEST_TAGS(ipc_bounds, ten_thousand_imports_with_failures_leave_no_fd_or_mapping, "unsanitized");
TEST_F(ipc_bounds, ten_thousand_imports_with_failures_leave_no_fd_or_mapping)
{
    in_fresh_process({"UCX_ZE_IPC_ENABLE_CACHE=n", "UCX_ZE_CPU_MAP=y", "ZESIM_DELAY_US=0"}, [] {
        limit_files(256);
        site_pair pair;
        std::vector<std::pair<offer, app_buffer>> transfers;
        for (const size_t size : {8, 200, 256, 5000, 70000}) {
            transfers.emplace_back(pair.owner.share(first_card, size), app_buffer(ze_host, size));
            EXPECT_EQ(pair.here.fetch(transfers.back().first), size <= 256 ? "mapped" : "copy");
        }
        expect_imports(0);
        const size_t fds = open_fds();
        for (size_t round = 0; round < 10000; ++round) {
            auto& [remote, local] = transfers[round % transfers.size()];
            if (round % 97 == 0) {
                loader_spy spy;
                spy.refuse_imports();
                ASSERT_EQ(pair.here.try_unpack(remote), UCS_ERR_UNREACHABLE);
            }
            std::memset(local.data(), 0, local.size());
            ASSERT_OK(pair.here.uct.transfer(rma_op::get, local, pair.here.hold(remote)));
            ASSERT_HOLDS(local, remote.seed);
            pair.here.release(remote);
        }
        expect_logged_once("ZE_RESULT_ERROR_INVALID_ARGUMENT", "ucx_ze_info --check");
        expect_imports(0);
        EXPECT_EQ(open_fds(), fds);
        EXPECT_EQ(mappings_of_device_memory(), 0U);
        for (const auto& [remote, local] : transfers) {
            pair.owner.free(remote);
        }
        EXPECT_EQ(pair.owner.call([](site&) { return simulator()->live().retained_bytes; }), 0);
    });
}

duration time_to_release()
{
    return time_of([] {
        wait_until("the importers", [] { return simulator()->live().retained_bytes == 0; });
    });
}

TEST_F(ipc_bounds, freed_memory_is_released_within_a_second_while_ucp_is_idle_and_caches_it)
{
    peer_process receiver([](peer_channel& parent) {
        conversation talk(parent, 1);
        while (parent.receive<bool>()) {
            talk.move(operation::tag, {first_card, unpooled});
            parent.send(simulator()->live().imports);
            parent.readable(patience); // no progress
        }
    });
    conversation talk(receiver.channel(), 0);
    expect_within(1s, [&] {
        receiver.channel().send(true);
        std::optional<app_buffer> buffer(std::in_place, first_card, unpooled);
        talk.move(operation::tag, *buffer);
        EXPECT_EQ(receiver.channel().receive<int64_t>(), 1);
        buffer.reset();
        return time_to_release();
    });
    receiver.channel().send(false);
}

TEST_F(ipc_bounds, every_importer_releases_freed_memory_though_it_holds_the_key)
{
    SKIP_BEFORE_UCX(19);
    const scoped_variables mapping({"UCX_ZE_CPU_MAP=y"});
    site here;
    std::array<remote_site, 3> importers;
    expect_within(1s, [&] {
        const std::array offers{here.share({second_card, unpooled}), here.share({first_card, 100})};
        for (remote_site& importer : importers) {
            importer.call([=](site& there) {
                for (const offer& remote : offers) {
                    there.hold(remote);
                    there.fetch(remote);
                }
                expect_imports(offers.size());
            });
        }
        here.free(offers[0]);
        here.free(offers[1]);
        return time_to_release();
    });
}

TEST_F(ipc_bounds, an_importer_that_is_owed_many_revocations_keeps_its_connection)
{
    SKIP_BEFORE_UCX(19);
    site here;
    remote_site importer;
    const offer kept = here.share({first_card, unpooled});
    std::vector<offer> freed;
    while (freed.size() < 1500) {
        importer.call([chunk = freed.emplace_back(here.share({first_card, 8}))](site& there) {
            there.hold(chunk);
        });
    }
    importer.peer.process().pause();
    for (const offer& chunk : freed) {
        here.free(chunk);
    }
    std::this_thread::sleep_for(1s); // chunks of a pool are dropped once they have been idle
    in_threads(2, [&](int index) {
        if (index == 0) { // the request is there when it wakes
            importer.call([=](site& there) { EXPECT_EQ(there.fetch(kept), "copy"); });
        } else {
            usleep(20000);
            importer.peer.process().resume();
        }
    });
}

/// Rank 0 allocates, sends and frees, on a device that holds 20 buffers.
void churn(uint64_t rounds)
{
    constexpr size_t size = 64 * kib;
    constexpr size_t sent = 512;
    constexpr size_t in_flight = 8;
    ASSERT_EQ(rounds % (10 * in_flight), 0U) << "the rounds must be a multiple of 80";
    const auto body = [rounds](peer_channel& channel, int rank) {
        const ucp_stack ucp(channel);
        const traffic ipc(transport_id::ze_ipc);
        const app_buffer received(ze_host, in_flight * sent);
        const auto run = [&](uint64_t first, uint64_t last) {
            for (uint64_t round = first; round < last; round += in_flight) {
                alarm(4 * patience.count()); // any number of rounds may take its time
                const byte_vector bytes = pattern(round, received.size());
                std::array<allocation, in_flight> fresh;
                std::vector<ucs_status_ptr_t> requests;
                for (size_t i = 0; i < in_flight; ++i) {
                    if (rank == 0) {
                        fresh[i] = allocate(first_card, size);
                        write_device(0, fresh[i].get(), &bytes[i * sent], sent);
                    }
                    requests.push_back(rank == 0 ? ucp.send({fresh[i].get(), sent})
                                                 : ucp.receive({received.data() + i * sent, sent}));
                }
                CHECKED(ucp.wait_all(requests));
                check(rank == 0 || received.read() == bytes, "receiving this round's bytes");
            }
            expect_imports(0);
            channel.barrier();
            EXPECT_EQ(simulator()->live().retained_bytes, 0);
            return std::pair(mallinfo2().uordblks, open_fds());
        };
        const auto [heap, fds] = run(0, rounds / 10);
        const auto [last_heap, last_fds] = run(rounds / 10, rounds);
        std::printf("rank %d: heap %zu to %zu bytes, fds %zu to %zu\n", rank, heap, last_heap, fds,
                    last_fds);
        EXPECT_LE(last_heap, heap + 256 * kib);
        EXPECT_EQ(last_fds, fds);
        EXPECT_EQ(ipc.ops(), rank == 0 ? 0 : rounds);
    };
    set_mode(&zesim::modes::capacity, 20 * size);
    set_mode(&zesim::modes::pools, false);
    set_mode(&zesim::modes::delay_us, 0);
    set_mode(&zesim::modes::log_copies, false);
    const scoped_variables settings({"ZESIM_DELAY_US=0", "ZESIM_LOG_COPIES=n",
                                     "UCX_RNDV_THRESH=256", "UCX_RNDV_SCHEME=get_zcopy"});
    on_two_ranks(body);
}

TEST_TAGS(ipc_bounds, rounds_at_ever_new_addresses_never_fill_the_device, "unsanitized exhaustive");
TEST_F(ipc_bounds, rounds_at_ever_new_addresses_never_fill_the_device)
{
    set_mode(&zesim::modes::reuse_addresses, false);
    churn(1200);
}

SUITE_TAGS(ipc_bounds_large, "own_machine large");

TEST_F(ipc_bounds_large, rounds_of_allocate_send_and_free_end_flat)
{
    const std::string rounds = variable("TEST_ROUNDS");
    churn(rounds.empty() ? 10000 : std::stoull(rounds));
}

} // namespace
} // namespace ucxze::test
