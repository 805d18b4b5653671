// Drivers old and new: their handles, pools, compression, contexts and refusals.
#include "test/support/fixtures/two_cards.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

namespace ucxze::test
{
namespace
{

using ipc_drivers = two_cards;

/// Files of the application's that take the lowest free fd numbers.
class unrelated_files
{
public:
    unrelated_files()
    {
        for (int& fd : fds_) {
            fd = memfd_create("unrelated", MFD_CLOEXEC);
            CHECKED(ftruncate(fd, 4 * mib) == 0);
        }
    }
    unrelated_files(const unrelated_files&) = delete;
    unrelated_files& operator=(const unrelated_files&) = delete;
    ~unrelated_files()
    {
        for (const int fd : fds_) {
            EXPECT_EQ(close(fd), 0) << "the application's file was closed for it";
        }
    }

private:
    std::array<int, 8> fds_{};
};

/// The owner frees without deregistering, and addresses and fd numbers come back.
void reallocate_and_transfer()
{
    site_pair pair;
    const auto round = [&](size_t size, int card) {
        TRACE(size << " bytes on card " << card);
        offer remote = pair.owner.share({ze_device, card}, size);
        EXPECT_EQ(pair.round_trip(first_card, remote), card == 0 ? "compute" : "copy");
        pair.owner.free(remote);
    };
    const auto fds_at_rest = [&] {
        pair.owner.call([](site&) { simulator()->live(); }); // ends the parking of freed blocks
        expect_imports(0);
        simulator()->live();
        return open_fds();
    };
    round(unpooled, 0);
    round(unpooled, 1);
    const size_t fds = fds_at_rest();
    for (const size_t size : {unpooled, unpooled, 2 * mib, unpooled, 9 * kib, 9 * kib, 5 * kib}) {
        round(size, 1);
        round(size, 0);
    }
    EXPECT_EQ(fds_at_rest(), fds);
}

SUITE_TAGS(ipc_drivers, "own_machine");

TEST_TAGS(ipc_drivers, every_generation_gives_the_new_bytes_and_closes_the_old_import,
          "unsanitized");
TEST_F(ipc_drivers, every_generation_gives_the_new_bytes_and_closes_the_old_import)
{
    const std::vector<variable_list> generations{
        {"ZESIM_HANDLES=legacy", "ZESIM_IMPORT_CLOSES_FD=n", "ZESIM_OLD_API=y"},
        {"ZESIM_HANDLES=offset", "ZESIM_IMPORT_CLOSES_FD=n", "ZESIM_STALE_PEERS=y"},
        {"ZESIM_HANDLES=opaque", "ZESIM_IMPORT_CLOSES_FD=n", "ZESIM_IMPORT_CACHE=y"},
        {"ZESIM_HANDLES=opaque", "ZESIM_IMPORT_CLOSES_FD=y", "ZESIM_PARK_FREED=y",
         "UCX_MEM_EVENTS=n"}};
    for (const variable_list& driver : generations) {
        TRACE(testing::PrintToString(driver));
        in_fresh_process(driver, [] { reallocate_and_transfer(); });
    }
}

TEST_F(ipc_drivers, an_fd_that_the_import_has_closed_is_not_closed_again)
{
    site_pair pair;
    std::optional<unrelated_files> files;
    loader_spy spy;
    spy.after_import([&] { files.emplace(); });
    EXPECT_EQ(pair.round_trip(ze_host, first_card), "copy");
    EXPECT_TRUE(files);
}

TEST_F(ipc_drivers, each_export_is_put_once_and_never_after_the_free)
{
    site here;
    remote_site importer;
    const auto calls = [](const char* function) { return simulator()->calls(function); };
    const bool loader_can_put = dlsym(RTLD_DEFAULT, "zeMemPutIpcHandle") != nullptr;
    for (const bool frees_first : {false, true}) {
        const uint64_t gets = calls("zeMemGetIpcHandle");
        const uint64_t puts = calls("zeMemPutIpcHandle");
        const offer shared = here.share({first_card, unpooled});
        importer.call([=](site& there) { there.fetch(shared); });
        const uint64_t due = puts + (loader_can_put ? calls("zeMemGetIpcHandle") - gets : 0);
        EXPECT_EQ(calls("zeMemPutIpcHandle"), due);
        const int64_t exports = simulator()->live().exports;

        frees_first ? here.free(shared) : here.deregister(shared);
        const unrelated_files files;
        frees_first ? here.deregister(shared) : here.free(shared);
        EXPECT_EQ(calls("zeMemPutIpcHandle"), due);
        EXPECT_EQ(simulator()->live().exports, loader_can_put ? 0 : exports - 1);
    }
}

TEST_F(ipc_drivers, chunks_of_a_pool_share_one_import_and_outlive_each_other)
{
    site_pair pair;
    std::array chunks{pair.owner.share(first_card, 3001), pair.owner.share(first_card, 3002),
                      pair.owner.share(first_card, 3003)};
    for (offer& chunk : chunks) {
        pair.here.hold(chunk);
        EXPECT_EQ(pair.round_trip(first_card, chunk), "compute");
    }
    expect_imports(1);
    pair.owner.call([freed = chunks[0]](site& there) {
        there.free(freed);
        wait_until("the free", [] { return event_count("frees_noticed") > 0; });
    });
    offer successor = pair.owner.share(first_card, 2900);
    for (offer* alive : {&successor, &chunks[1], &chunks[2]}) {
        EXPECT_EQ(pair.round_trip(first_card, *alive), "compute");
    }
    expect_imports(1);
}

// Freeing any chunk of a pool closes the pool's export fd, whose number then goes to another file.
TEST_F(ipc_drivers, a_neighbour_freed_during_an_export_never_sends_another_file)
{
    site here;
    remote_site importer;
    const offer first = here.share({first_card, unpooled});
    importer.call([=](site& there) { there.fetch(first); }); // the probe is done

    allocation neighbour = allocate(first_card, 3000);
    const offer chunk = here.share({first_card, 3000});
    std::optional<unrelated_files> files;
    loader_spy spy;
    spy.after_export([&] {
        neighbour.reset();
        files.emplace();
    });
    importer.call([=](site& there) { EXPECT_EQ(there.fetch(chunk), "copy"); });
    EXPECT_TRUE(files);
}

TEST_F(ipc_drivers, compressed_memory_is_imported_where_handles_say_so_and_else_relayed)
{
    for (const std::string handles : {"opaque", "offset"}) {
        TRACE(handles << " handles");
        on_two_ranks_with({"ZESIM_CARDS=1", "ZESIM_HANDLES=" + handles},
                          [is_stated = handles == "opaque"](peer_channel& channel, int rank) {
                              conversation talk(channel, rank);
                              for (const operation how : all_operations) {
                                  for (const size_t size : {100 * kib, 9 * mib + 1}) {
                                      EXPECT_EQ(talk.move(how, {first_card, size}).by_ipc, size);
                                  }
                              }
                              const uint64_t relays = event_count("relays");
                              EXPECT_EQ(relays + channel.exchange(relays), is_stated ? 0U : 8U);
                          });
    }
}

TEST_F(ipc_drivers, compressed_memory_is_relayed_to_a_card_that_its_owner_cannot_see)
{
    on_two_ranks_with({"ZE_AFFINITY_MASK=0"},
                      [](peer_channel& channel, int rank) {
                          conversation talk(channel, rank);
                          for (const operation how : all_operations) {
                              EXPECT_EQ(talk.move(how, {first_card, unpooled}).by_ipc, unpooled);
                          }
                          const uint64_t relays = event_count("relays");
                          EXPECT_EQ(relays + channel.exchange(relays), 4U);
                      },
                      {"ZE_AFFINITY_MASK=1"});
}

TEST_F(ipc_drivers, one_peers_compression_says_nothing_about_anothers)
{
    remote_site plain;
    remote_site compressing({"ZESIM_COMPRESSED=y"});
    for (const bool plain_first : {true, false}) {
        const site here;
        if (plain_first) {
            here.fetch(plain.share(first_card, unpooled));
        }
        here.fetch(compressing.share(first_card, unpooled));
        here.fetch(plain.share(first_card, unpooled));
        EXPECT_EQ(event_count("relays"), 1U);
    }
}

TEST_F(ipc_drivers, compression_on_a_family_that_should_have_none_fails_the_probe)
{
    on_two_ranks_with(
        {"ZESIM_PROFILE=pvc", "ZESIM_COMPRESSED=y", "UCX_ZE_CPU_MAP=n"},
        [](peer_channel& channel, int rank) {
            conversation talk(channel, rank);
            EXPECT_EQ(talk.move(operation::tag, {first_card, unpooled}).by_copy, 2 * unpooled);
            expect_logged_by_a_rank(channel, "wrong data", "update the driver");
        });
}

TEST_F(ipc_drivers, cards_of_separate_driver_handles_are_joined_through_the_host)
{
    in_fresh_process({"ZESIM_DRIVERS=per_card"}, [] {
        site_pair pair;
        EXPECT_EQ(pair.round_trip(second_card, second_card), "compute");
        EXPECT_EQ(pair.round_trip(first_card, second_card), "staged");
        EXPECT_EQ(pair.round_trip(second_card, first_card), "staged");
        expect_logged_once("different drivers", "peer-to-peer");
    });
}

TEST_F(ipc_drivers, memory_from_ucx_works_where_contexts_hide_each_others)
{
    on_two_ranks_with({"ZESIM_SPEC_CONTEXTS=y"}, [](peer_channel& channel, int rank) {
        const ucp_stack ucp(channel);
        constexpr size_t size = 2 * mib;
        const allocation memory = ucp.allocate_on_device(size);

        // The application's own context cannot touch it, so UCX fills it and reads it.
        const app_buffer host(pageable, size);
        const local_span device(memory.get(), size);
        const uct_stack local;
        const remote_start start(reinterpret_cast<uintptr_t>(memory.get()));
        ASSERT_OK(local.transfer(rma_op::put, host, start));
        const traffic ipc(transport_id::ze_ipc);
        const uint64_t other_seed = channel.exchange(host.seed());
        ASSERT_OK(ucp.wait(rank == 0 ? ucp.send(device) : ucp.receive(device)));
        ASSERT_OK(local.transfer(rma_op::get, host, start));
        EXPECT_HOLDS(host, rank == 0 ? host.seed() : other_seed);
        EXPECT_EQ(ipc.bytes() + channel.exchange(ipc.bytes()), size);
    });
}

TEST_F(ipc_drivers, a_pair_whose_import_is_refused_is_staged_and_other_pairs_are_not)
{
    on_two_ranks_with(
        {"ZESIM_CARDS=3", "ZESIM_REFUSE_IMPORT=y", "ZESIM_FAULTY_CARD=2", "ZE_AFFINITY_MASK=0"},
        [](peer_channel& channel, int rank) {
            conversation talk(channel, rank);
            for (const operation how :
                 {operation::put, operation::get, operation::put, operation::get}) {
                EXPECT_EQ(talk.move(how, {{ze_device, rank}, unpooled}).by_copy, 2 * unpooled);
                EXPECT_EQ(talk.move(how, {first_card, unpooled}).by_ipc, unpooled);
            }
            expect_logged_by_a_rank(channel, "ZE_RESULT_ERROR_INVALID_ARGUMENT",
                                    "ZE_AFFINITY_MASK");
        },
        {"ZE_AFFINITY_MASK=1,2"});
}

TEST_F(ipc_drivers, one_that_fails_pointer_queries_is_reported_and_known_memory_keeps_its_type)
{
    const uct_stack uct(transport_id::ze_copy);
    const app_buffer target(first_card, unpooled);
    ASSERT_OK(uct.transfer(rma_op::put, app_buffer(first_card, unpooled),
                           {target.address(), UCT_INVALID_RKEY}));
    const app_buffer source(pageable, unpooled);
    simulator()->fail("zeMemGetAllocProperties", 1, ZE_RESULT_ERROR_UNKNOWN, 1000);
    ASSERT_OK(uct.transfer(rma_op::put, source, {target.address(), UCT_INVALID_RKEY}));
    simulator()->fail("zeMemGetAllocProperties", 1, ZE_RESULT_SUCCESS, 0);
    simulator()->take_failures();
    EXPECT_HOLDS(target, source);
    expect_logged_once("zeMemGetAllocProperties returned ZE_RESULT_ERROR_UNKNOWN",
                       "ucx_ze_info --check");
}

TEST_F(ipc_drivers, an_allocation_whose_export_is_refused_is_staged_and_others_are_not)
{
    on_two_ranks([](peer_channel& channel, int rank) {
        conversation talk(channel, rank);
        EXPECT_EQ(talk.move(operation::tag, {first_card, unpooled}).by_ipc, unpooled);
        for (const operation how : all_operations) {
            set_mode(&zesim::modes::refuse_export, true);
            const app_buffer refused(first_card, unpooled);
            set_mode(&zesim::modes::refuse_export, false);
            EXPECT_EQ(talk.move(how, refused).by_copy, 2 * unpooled);
            EXPECT_EQ(talk.move(how, {first_card, unpooled}).by_ipc, unpooled);
        }
        expect_logged_by_a_rank(channel, "zeMemGetIpcHandle", "ucx_ze_info --check");
    });
}

} // namespace
} // namespace ucxze::test
