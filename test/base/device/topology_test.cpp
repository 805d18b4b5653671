// Affinity masks, tiles, large nodes, and cards that cannot reach each other.
#include "test/support/fixtures/two_cards.h"

#include <ucs/sys/topo/base/topo.h>

namespace ucxze::test
{
namespace
{

using topology = two_cards;

zesim::location location_of(int device)
{
    return simulator()->locate(devices().at(device).uuid);
}

/// Every device of ours with every device of the owner's, whatever each process calls them.
void join_every_pair(site_pair& pair)
{
    const int their_count = pair.owner.call([](site&) { return device_count(); });
    for (int theirs = 0; theirs < their_count; ++theirs) {
        const auto there = pair.owner.call([=](site&) { return location_of(theirs); });
        for (int ours = 0; ours < device_count(); ++ours) {
            TRACE("our device " << ours << ", their device " << theirs);
            EXPECT_EQ(pair.round_trip({ze_device, ours}, {ze_device, theirs}, 70 * kib),
                      location_of(ours) == there ? "compute" : "copy");
        }
        EXPECT_EQ(pair.round_trip(ze_host, {ze_device, theirs}, 70 * kib), "copy");
    }
}

SUITE_TAGS(topology, "own_machine unsanitized");

TEST_F(topology, each_rank_may_have_its_own_affinity_mask)
{
    // The importer's machine; THEIR_MASK is the owner's mask.
    const std::vector<variable_list> machines{
        {"ZE_AFFINITY_MASK=0", "THEIR_MASK=ZE_AFFINITY_MASK=1"},
        {"ZE_AFFINITY_MASK=0,1", "THEIR_MASK=ZE_AFFINITY_MASK=1,0"},
        {"ZE_AFFINITY_MASK=1", "THEIR_MASK=ZE_AFFINITY_MASK"},
        {"ZE_AFFINITY_MASK", "THEIR_MASK=ZE_AFFINITY_MASK=1"},
        {"ZE_AFFINITY_MASK=0.0", "THEIR_MASK=ZE_AFFINITY_MASK=0.1", "ZESIM_PROFILE=pvc",
         "ZE_FLAT_DEVICE_HIERARCHY=COMPOSITE"},
        {"ZE_AFFINITY_MASK=1,2", "THEIR_MASK=ZE_AFFINITY_MASK=2,3", "ZESIM_PROFILE=pvc"}};
    for (const variable_list& machine : machines) {
        TRACE(testing::PrintToString(machine));
        in_fresh_process(machine, [] {
            site_pair pair({variable("THEIR_MASK")});
            join_every_pair(pair);
        });
    }
}

void expect_sixteen_tiles_on_eight_cards()
{
    ASSERT_EQ(device_count(), 16);
    site_pair pair({variable("THEIR_HIERARCHY")});
    const memory_domain domain(transport_id::ze_copy);
    for (int tile = 0; tile < device_count(); ++tile) {
        TRACE("tile " << tile);
        const app_buffer buffer({ze_device, tile}, 8 * kib);
        ucs_sys_bus_id_t bus{};
        ASSERT_OK(ucs_topo_get_device_bus_id(domain.query(buffer.data(), 1).sys_dev, &bus));
        EXPECT_EQ(bus.bus, 0x10 + tile / 2);
        // The next tile is on this card or the next, by turns.
        EXPECT_EQ(pair.round_trip(buffer.place(), {ze_device, (tile + 1) % 16}, 8 * kib), "copy");
        EXPECT_EQ(pair.round_trip(buffer.place(), buffer.place(), 8 * kib), "compute");
    }
}

TEST_F(topology, sixteen_tiles_look_the_same_flat_or_composite)
{
    for (const bool is_flat : {true, false}) {
        const std::string ours = is_flat ? "FLAT" : "COMPOSITE";
        const std::string theirs = is_flat ? "COMPOSITE" : "FLAT";
        TRACE(ours);
        in_fresh_process({"ZESIM_PROFILE=pvc", "ZESIM_CARDS=8", "ZE_FLAT_DEVICE_HIERARCHY=" + ours,
                          "THEIR_HIERARCHY=ZE_FLAT_DEVICE_HIERARCHY=" + theirs},
                         [] { expect_sixteen_tiles_on_eight_cards(); });
    }
}

TEST_F(topology, two_tiles_of_a_card_need_no_peer_access)
{
    in_fresh_process({"ZESIM_PROFILE=pvc", "ZESIM_PEER=refused"}, [] {
        site_pair pair;
        EXPECT_EQ(pair.round_trip({ze_device, 0}, {ze_device, 1}), "copy");
        EXPECT_EQ(pair.round_trip({ze_device, 1}, {ze_device, 2}), "staged");
        expect_logged_once("no peer access", "IOMMU");
    });
}

TEST_F(topology, two_workers_of_one_process_need_no_import)
{
    site owner;
    site other;
    other.uct.connect(owner.uct.address());
    loader_spy spy;
    for (int round = 0; round < 2; ++round) {
        const offer shared = owner.share({first_card, unpooled, 1});
        EXPECT_EQ(other.fetch(shared, first_card), "compute");
        const app_buffer source(ze_host, shared.size);
        EXPECT_EQ(other.transfer(rma_op::put, source, shared), "copy");
        EXPECT_HOLDS(owner.buffer(shared), source);
        owner.free(shared);
    }
    EXPECT_EQ(spy.take().imports, 0U);
    EXPECT_EQ(other.fetch(owner.share({second_card, unpooled}), first_card), "copy");
}

const std::array bad_paths{"ZESIM_PEER=refused", "ZESIM_PEER=fails_at_append",
                           "ZESIM_PEER=garbage"};

void expect_one_message_naming_cards_0_and_2()
{
    const std::string message = expect_logged_once("staged through the host", "IOMMU");
    EXPECT_NE(message.find("GPU0"), std::string::npos) << message;
    EXPECT_NE(message.find("GPU2"), std::string::npos) << message;
}

TEST_F(topology, both_transports_stage_between_a_bad_pair_of_cards_and_no_other)
{
    for (const char* path : bad_paths) {
        TRACE(path);
        in_fresh_process({path, "ZESIM_CARDS=3", "ZESIM_FAULTY_CARD=2"}, [] {
            const memory_place bad_card{ze_device, 2};
            {
                site_pair pair;
                EXPECT_EQ(pair.round_trip(first_card, bad_card), "staged");
                EXPECT_EQ(pair.round_trip(bad_card, first_card, 100), "staged");
                EXPECT_EQ(pair.round_trip(first_card, second_card), "copy");
                expect_one_message_naming_cards_0_and_2();
            }
            const uct_stack uct;
            for (const rma_op direction : both_directions) {
                for (const memory_place place : {bad_card, second_card}) {
                    const app_buffer local(first_card, 300 * kib);
                    const app_buffer remote(place, local.size());
                    const traffic carried(transport_id::ze_copy);
                    ASSERT_OK(uct.transfer(direction, local, remote));
                    const bool puts = direction == rma_op::put;
                    EXPECT_HOLDS(puts ? remote : local, puts ? local : remote);
                    EXPECT_EQ(routes_in(carried), place.device == 2 ? "staged" : "copy");
                }
            }
            expect_one_message_naming_cards_0_and_2();
        });
    }
}

TEST_F(topology, ucp_stages_when_the_card_across_a_bad_path_is_hidden)
{
    for (const char* path : bad_paths) {
        TRACE(path);
        on_two_ranks_with(
            {path, "ZE_AFFINITY_MASK=0"},
            [](peer_channel& channel, int rank) {
                conversation talk(channel, rank);
                for (const operation how : all_operations) {
                    EXPECT_EQ(talk.move(how, {first_card, unpooled}).by_copy, 2 * unpooled);
                }
                expect_logged_by_a_rank(channel, "cannot use memory of the peer's card",
                                        "ZE_AFFINITY_MASK");
            },
            {"ZE_AFFINITY_MASK=1"});
    }
}

TEST_F(topology, cards_behind_an_empty_driver_and_without_a_pci_address_are_told_apart)
{
    in_fresh_process({"ZESIM_DRIVERS=empty_first", "ZESIM_FAIL_PCI=y"}, [] {
        site_pair pair({"ZE_AFFINITY_MASK=1,0"});
        join_every_pair(pair);
    });
}

TEST_F(topology, host_traffic_runs_quietly_without_a_gpu)
{
    for (const char* machine : {"ZESIM_CARDS=0", "ZESIM_FAIL=zeInit:1:0x78000001:99"}) {
        TRACE(machine);
        in_fresh_process({machine}, [] {
            const scoped_variables unread({"UCX_ZE_LEAKS_DEBUG"}); // UCX would warn of it
            const ucp_stack ucp;
            const app_buffer source(pageable, mib);
            const app_buffer destination(pageable, mib);
            ASSERT_OK(ucp.wait_all({ucp.receive(destination), ucp.send(source)}));
            EXPECT_HOLDS(destination, source);
            EXPECT_THROW(devices(), std::runtime_error);
        });
    }
}

TEST_F(topology, two_segments_are_refused_and_not_half_copied)
{
    site_pair pair;
    const offer remote = pair.owner.share(first_card, 8 * kib);
    const remote_start start = pair.here.hold(remote);
    const app_buffer local(first_card, remote.size);
    const std::array<uct_iov_t, 2> halves{
        {{local.data(), 4 * kib, nullptr, 0, 1}, {local.data() + 4 * kib, 4 * kib, nullptr, 0, 1}}};
    EXPECT_EQ(uct_ep_get_zcopy(pair.here.uct.ep(), halves.data(), halves.size(), start.address,
                               start.key, nullptr),
              UCS_ERR_INVALID_PARAM);
    EXPECT_OK(pair.here.uct.flush());
    EXPECT_HOLDS(local, local.seed());
    expect_logged_once("one contiguous buffer", "max_iov");
}

} // namespace
} // namespace ucxze::test
