// The route table, on devices made up for it.
#include "base/engine/route.h"

#include <gtest/gtest.h>

namespace ucxze
{
namespace
{

constexpr size_t small = 64;
constexpr size_t large = size_t{16} << 20;
constexpr route_facts reachable{.peers_reach = true};

class routes : public testing::Test
{
protected:
    routes()
    {
        config.cpu_map = UCS_AUTO;
        config.cpu_map_max_write = 4096;
        config.cpu_map_max_read = 256;
    }

    device make_device(unsigned card, std::initializer_list<engine_kind> engines) const
    {
        device made;
        made.card = card;
        made.driver = &home;
        for (const engine_kind kind : engines) {
            made.groups[static_cast<size_t>(kind)] = queue_group{static_cast<uint32_t>(kind), 1};
        }
        return made;
    }

    static place on(const device& gpu) { return place::memory_of(gpu); }
    static place shared_on(const device& gpu) { return place::of(memory_kind::shared, gpu); }

    // The route's kind, and the device that runs it.
    std::pair<route_kind, const device*> way(const place& from, const place& to,
                                             size_t bytes = small,
                                             route_facts facts = reachable) const
    {
        const route chosen = choose_route(from, to, bytes, facts, config);
        return {chosen.kind, chosen.runs_on};
    }
    static std::pair<route_kind, const device*> by(route_kind kind, const device& gpu)
    {
        return {kind, &gpu};
    }

    settings config{};
    ze_driver home{};
    const place pinned = place::pinned_for(home);
    const place pageable{};
    const device card = make_device(0, {engine_kind::compute, engine_kind::copy});
    const device other_card = make_device(1, {engine_kind::compute, engine_kind::copy});
    const device integrated = make_device(2, {engine_kind::compute});
    const device tile =
        make_device(3, {engine_kind::compute, engine_kind::copy, engine_kind::link});
    const device other_tile =
        make_device(3, {engine_kind::compute, engine_kind::copy, engine_kind::link});
};

TEST_F(routes, one_devices_own_memory_takes_its_compute_engine)
{
    EXPECT_EQ(way(on(card), on(card)), by(route_kind::compute, card));
    EXPECT_EQ(way(on(tile), on(tile), large), by(route_kind::compute, tile));
}

TEST_F(routes, whatever_leaves_a_device_takes_the_sources_copy_engine)
{
    EXPECT_EQ(way(pinned, on(other_card)), by(route_kind::copy, other_card));
    EXPECT_EQ(way(on(other_card), pinned), by(route_kind::copy, other_card));
    EXPECT_EQ(way(on(other_card), on(card)), by(route_kind::copy, other_card));
    EXPECT_EQ(way(on(tile), on(other_tile), small, {}), by(route_kind::copy, tile));
}

TEST_F(routes, a_source_without_a_copy_engine_borrows_the_destinations)
{
    EXPECT_EQ(way(on(integrated), on(card)), by(route_kind::copy, card));
    EXPECT_EQ(way(pinned, on(integrated)), by(route_kind::compute, integrated));
}

TEST_F(routes, shared_memory_never_counts_as_the_same_device)
{
    EXPECT_EQ(way(shared_on(card), on(card)), by(route_kind::copy, card));
    EXPECT_EQ(way(on(card), shared_on(card)), by(route_kind::copy, card));
    EXPECT_EQ(way(shared_on(card), shared_on(card)), by(route_kind::copy, card));
}

TEST_F(routes, the_setting_overrides_the_engine_where_the_device_has_it)
{
    config.engine = engine_choice::copy;
    EXPECT_EQ(way(on(card), on(card)), by(route_kind::copy, card));
    EXPECT_EQ(way(on(integrated), on(integrated)), by(route_kind::compute, integrated));
    config.engine = engine_choice::compute;
    EXPECT_EQ(way(pinned, on(tile), large), by(route_kind::compute, tile));
}

TEST_F(routes, only_large_copies_take_link_engines)
{
    EXPECT_EQ(way(pinned, on(tile), large), by(route_kind::link, tile));
    EXPECT_EQ(way(pinned, on(tile)), by(route_kind::copy, tile));
    EXPECT_EQ(way(pinned, on(card), large), by(route_kind::copy, card));
}

TEST_F(routes, what_no_one_engine_can_reach_is_staged)
{
    const ze_driver other_home{};
    EXPECT_EQ(way(pageable, on(card)), by(route_kind::staged, card));
    EXPECT_EQ(way(place::pinned_for(other_home), on(card)), by(route_kind::staged, card));
    EXPECT_EQ(way(on(card), on(other_card), small, {}), by(route_kind::staged, card));
    EXPECT_EQ(way(pageable, pinned).first, route_kind::host);
}

TEST_F(routes, a_foreign_import_stays_with_the_device_that_imported_it)
{
    place foreign = on(card);
    foreign.foreign = true;
    EXPECT_EQ(way(on(card), foreign), by(route_kind::copy, card));
    EXPECT_EQ(way(on(other_card), foreign), by(route_kind::copy, card));
}

TEST_F(routes, memory_that_may_be_compressed_stays_with_its_own_card)
{
    place compressed = on(card);
    compressed.may_be_compressed = true;
    EXPECT_EQ(way(on(other_card), compressed), by(route_kind::copy, card));
    EXPECT_EQ(way(compressed, on(other_card)), by(route_kind::copy, card));
}

TEST_F(routes, the_cpu_copies_up_to_a_limit_for_each_direction)
{
    constexpr route_facts mapped{.cpu_mapped = true};
    EXPECT_EQ(way(pageable, on(card), 4096, mapped).first, route_kind::mapped);
    EXPECT_EQ(way(pinned, on(card), 4097, mapped).first, route_kind::copy);
    EXPECT_EQ(way(on(card), pinned, 256, mapped).first, route_kind::mapped);
    EXPECT_EQ(way(on(card), pinned, 257, mapped).first, route_kind::copy);
    EXPECT_EQ(way(on(card), on(card), 257, mapped).first, route_kind::compute);
    EXPECT_EQ(way(shared_on(card), on(card), 8, mapped).first, route_kind::copy);
}

TEST_F(routes, estimates_follow_the_link_class_and_the_settings)
{
    const auto bandwidth = [this](const place& from, const place& to,
                                  route_facts facts = reachable) {
        return cost_of(choose_route(from, to, large, facts, config), config).bandwidth;
    };
    EXPECT_GT(bandwidth(on(tile), on(tile)), bandwidth(on(tile), on(other_tile)));
    EXPECT_GT(bandwidth(on(tile), on(other_tile)), bandwidth(pinned, on(tile)));
    EXPECT_GT(bandwidth(pinned, on(card)), bandwidth(pageable, on(card)));
    EXPECT_GT(bandwidth(on(card), on(other_card)), bandwidth(on(card), on(other_card), {}));
    config.host_bandwidth = 7e9;
    config.peer_bandwidth = 5e9;
    EXPECT_EQ(bandwidth(on(card), pinned), 7e9);
    EXPECT_EQ(bandwidth(on(card), on(other_card)), 5e9);
}

} // namespace
} // namespace ucxze
