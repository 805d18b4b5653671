// Which engine runs a copy, and when queues are made.
#include "test/support/support.h"

#include <set>

namespace ucxze::test
{
namespace
{

/// Too large for the CPU to copy, and too small to be split.
constexpr size_t size = 256 * kib;

void put(const uct_stack& uct, const app_buffer& destination, const app_buffer& source)
{
    ASSERT_OK(uct.copy(rma_op::put, destination, source));
    if (bytes_were_moved()) {
        EXPECT_HOLDS(destination, source);
    }
}

std::vector<memory_place> some_places()
{
    return {pageable,
            ze_host,
            ze_device,
            ze_managed,
            {ze_device, other_device()},
            {ze_managed, other_device()}};
}

using engine_setting = testing::TestWithParam<std::string>;
INSTANTIATE_TEST_SUITE_P(, engine_setting, testing::Values("auto", "copy", "compute"),
                         [](const auto& instance) { return instance.param; });

TEST_P(engine_setting, places_every_pair_in_ze_copy)
{
    const scoped_variables setting({"UCX_ZE_ENGINE=" + GetParam()});
    const uct_stack uct;
    for (const memory_place from : some_places()) {
        const app_buffer source(from, size);
        for (const memory_place to : some_places()) {
            if (GetParam() == "compute" && !compute_moves_bytes() && from.on_gpu() && to.on_gpu() &&
                from.device != to.device) {
                continue; // the plugin's probe of the two cards would fail
            }
            TRACE(from << " to " << to);
            const app_buffer destination(to, size);
            watched_copy watch(transport_id::ze_copy);
            put(uct, destination, source);
            EXPECT_EQ(watch.fault(destination, source, size), "");
        }
    }
}

TEST_P(engine_setting, places_every_pair_in_ze_ipc)
{
    if (GetParam() == "compute" && !compute_moves_bytes()) {
        GTEST_SKIP() << "ze_ipc's probe cannot pass on the i915 stub's compute engine";
    }
    const scoped_variables setting({"UCX_ZE_ENGINE=" + GetParam()});
    uct_stack uct(transport_id::ze_ipc);
    memory_owner owner;
    uct.connect(owner.address());
    for (const memory_place place : some_places()) {
        const app_buffer local(place, size);
        for (const int device : {0, other_device()}) {
            const offered_buffer remote = owner.offer({ze_device, device}, size);
            const remote_key key = uct.unpack(remote.key);
            TRACE(place << " to " << remote.place);
            watched_copy watch(transport_id::ze_ipc);
            ASSERT_OK(uct.transfer(rma_op::put, local, {remote.address, key.get()}));
            EXPECT_EQ(watch.fault(remote.place, local, size), "");
            if (bytes_were_moved()) {
                EXPECT_EQ(owner.mismatch(remote, local.seed()), "");
            }
        }
    }
}

/// What the simulator itself recorded, as "card.tile kind".
std::string simulated_engine(const uct_stack& uct, memory_place to, memory_place from)
{
    const app_buffer source(from, size);
    const app_buffer destination(to, size);
    simulator()->take_copies();
    CHECKED(uct.copy(rma_op::put, destination, source));
    const std::vector<zesim::copy_record> copies = simulator()->take_copies();
    EXPECT_HOLDS(destination, source);
    const zesim::copy_record& copy = copies.at(copies.size() - 1);
    return std::to_string(copy.device.card) + "." + std::to_string(copy.device.tile) +
           (copy.kind == zesim::engine_kind::compute ? " compute" : " copy-only");
}

variable_list profile(const std::string& name)
{
    return {"ZESIM_PROFILE=" + name, "UCX_ZE_ENGINE", "ZE_AFFINITY_MASK", "ZESIM_CARDS"};
}

SUITE_TAGS(engine_profiles, "own_machine");

TEST(engine_profiles, two_cards_with_one_copy_engine_each)
{
    SKIP_UNLESS_SIMULATED();
    in_fresh_process(profile("bmg"), [] {
        const uct_stack uct;
        EXPECT_EQ(simulated_engine(uct, {ze_device, 1}, {ze_device, 1}), "1.0 compute");
        EXPECT_EQ(simulated_engine(uct, {ze_device, 1}, ze_host), "1.0 copy-only");
        EXPECT_EQ(simulated_engine(uct, ze_host, {ze_device, 1}), "1.0 copy-only");
        EXPECT_EQ(simulated_engine(uct, {ze_device, 1}, {ze_device, 0}), "0.0 copy-only");
        EXPECT_EQ(simulated_engine(uct, {ze_device, 0}, {ze_device, 1}), "1.0 copy-only");
        EXPECT_EQ(simulated_engine(uct, {ze_device, 1}, {ze_managed, 1}), "1.0 copy-only");
        EXPECT_EQ(simulated_engine(uct, {ze_managed, 0}, {ze_managed, 0}), "0.0 copy-only");
    });
}

TEST(engine_profiles, two_tiles_a_card_flat_or_composite)
{
    SKIP_UNLESS_SIMULATED();
    for (const std::string hierarchy : {"FLAT", "COMPOSITE"}) {
        const scoped_variables setting({"ZE_FLAT_DEVICE_HIERARCHY=" + hierarchy});
        in_fresh_process(profile("pvc"), [] {
            devices();
            const uct_stack uct;
            EXPECT_STREQ(uct.resources().at(0).dev_name, "GPU0.0");
            EXPECT_EQ(simulated_engine(uct, {ze_device, 3}, {ze_device, 3}), "1.1 compute");
            EXPECT_EQ(simulated_engine(uct, {ze_device, 1}, ze_host), "0.1 copy-only");
            EXPECT_EQ(simulated_engine(uct, {ze_device, 0}, {ze_device, 1}), "0.1 copy-only");
            EXPECT_EQ(simulated_engine(uct, {ze_device, 1}, {ze_device, 2}), "1.0 copy-only");
        });
    }
}

TEST(engine_profiles, link_engines_share_a_large_copy_between_cards)
{
    SKIP_UNLESS_SIMULATED();
    in_fresh_process(profile("pvc"), [] {
        const uct_stack uct;
        const app_buffer source({ze_device, 2}, 16 * mib + 1);
        const app_buffer destination(ze_device, source.size(), 3);
        const traffic counted(transport_id::ze_copy);
        put(uct, destination, source);
        EXPECT_EQ(counted.bytes(route_id::link), source.size());
        std::set<uint32_t> queues;
        for (const zesim::copy_record& copy : simulator()->take_copies()) {
            if (copy.kind == zesim::engine_kind::link) {
                EXPECT_EQ(copy.device, (zesim::location{1, 0}));
                queues.insert(copy.index);
            }
        }
        EXPECT_GT(queues.size(), 1U);
    });
}

TEST(engine_profiles, no_copy_only_group)
{
    SKIP_UNLESS_SIMULATED();
    in_fresh_process(profile("igpu"), [] {
        const uct_stack uct;
        EXPECT_STREQ(uct.resources().at(0).dev_name, "GPU0");
        EXPECT_EQ(simulated_engine(uct, ze_device, ze_host), "0.0 compute");
        EXPECT_EQ(simulated_engine(uct, ze_managed, ze_device), "0.0 compute");
    });
}

TEST(engine_queues, none_is_made_until_a_copy_needs_it)
{
    loader_spy spy;
    const ucp_stack ucp;
    const app_buffer source(pageable, size);
    const app_buffer destination(pageable, size);
    EXPECT_OK(ucp.wait_all({ucp.receive(destination), ucp.send(source)}));
    EXPECT_HOLDS(destination, source);
    const sightings host_only = spy.take();
    EXPECT_EQ(host_only.queues.size() + host_only.lists + host_only.events, 0U);

    const uct_stack uct;
    const memory_place place(ze_device, other_device());
    put(uct, {place, size}, {ze_host, size});
    const std::vector<engine_id> queues = spy.take().queues;
    EXPECT_FALSE(queues.empty());
    for (const engine_id& queue : queues) {
        EXPECT_EQ(queue.device, place.device);
        EXPECT_EQ(queue.group(), placement(place, ze_host).group);
    }
}

TEST(engine_queues, one_that_cannot_be_made_gives_way_to_another_group)
{
    if (!devices()[0].has_copy_only_group()) {
        GTEST_SKIP() << "needs a copy-only queue group";
    }
    const scoped_variables setting({"UCX_ZE_ENGINE=auto"});
    for (const memory_place from : {ze_host, ze_device}) {
        TRACE("from " << from);
        const engine_group preferred = placement(ze_device, from).group;
        const uct_stack uct;
        loader_spy spy;
        spy.refuse_queues(preferred);
        for (int round = 0; round < 3; ++round) {
            put(uct, {ze_device, size}, {from, size});
        }
        const sightings seen = spy.take();
        EXPECT_GT(seen.refusals, 0U);
        EXPECT_GE(seen.copies.size(), 3U);
        for (const seen_copy& copy : seen.copies) {
            EXPECT_NE(copy.engine.group(), preferred);
        }
        EXPECT_GT(event_count("fallback_engine"), 0U);
        EXPECT_EQ(take_complaints().size(), 1U) << "one warning";
    }
}

} // namespace
} // namespace ucxze::test
