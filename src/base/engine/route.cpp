#include "base/engine/route.h"

#include <algorithm>

namespace ucxze
{
namespace
{

// Where Intel's driver, too, starts to split a copy over link engines.
constexpr size_t link_split_min = size_t{4} << 20;

link_class link_between(const place& from, const place& to)
{
    if (!from.on_gpu()) {
        return to.on_gpu() ? link_class::to_device : link_class::none;
    }
    if (!to.on_gpu()) {
        return link_class::from_device;
    }
    if (from.foreign || to.foreign || from.owner->card != to.owner->card) {
        return link_class::card;
    }
    // Shared memory may be on the host at the time.
    if (from.kind == memory_kind::shared || to.kind == memory_kind::shared) {
        return from.kind == memory_kind::shared ? link_class::to_device : link_class::from_device;
    }
    return from.owner == to.owner ? link_class::local : link_class::tile;
}

route pick_engine(const device& gpu, link_class link, size_t bytes, engine_choice choice)
{
    if (!gpu.group(engine_kind::copy)) {
        return {route_kind::compute, link, &gpu, "the device has no copy engine"};
    }
    if (gpu.group(engine_kind::compute) && choice == engine_choice::compute) {
        return {route_kind::compute, link, &gpu, "UCX_ZE_ENGINE asks for it"};
    }
    const bool is_local = link == link_class::local;
    if (gpu.group(engine_kind::compute) && choice == engine_choice::automatic && is_local) {
        return {route_kind::compute, link, &gpu, "both buffers are in one device's memory"};
    }
    if (gpu.group(engine_kind::link) && !is_local && bytes >= link_split_min) {
        return {route_kind::link, link, &gpu, "it is large enough to split over the link engines"};
    }
    return {route_kind::copy, link, &gpu,
            is_local ? "UCX_ZE_ENGINE asks for it" : "it enters or leaves the device"};
}

double overhead_of(const settings& config)
{
    return or_default(config.overhead, 2e-6);
}

double latency_of(const settings& config)
{
    return or_default(config.latency, 5e-6);
}

// The defaults are published figures for Max 1550 and Arc B60 cards; ucx_ze_info --check fits
// the settings to a node.
double link_bandwidth(link_class link, const device& gpu, const settings& config)
{
    constexpr double pci_efficiency = 0.85;
    // Some cards report the x1 link behind their own switch.
    const bool is_plausible = gpu.pci_bandwidth > 4e9;
    const double host =
        or_default(config.host_bandwidth, is_plausible ? gpu.pci_bandwidth * pci_efficiency : 25e9);
    switch (link) {
    case link_class::local:
        return or_default(config.local_bandwidth, 400e9);
    case link_class::tile:
        return 170e9;
    case link_class::card:
        return or_default(config.peer_bandwidth, std::min(host, 22e9));
    default:
        return host;
    }
}

} // namespace

const device& engine_device(const place& from, const place& to)
{
    if (!from.on_gpu() || !to.on_gpu()) {
        return from.on_gpu() ? *from.owner : *to.owner;
    }
    // Only the importing device is known to reach a foreign import.
    if (from.foreign || to.foreign) {
        return from.foreign ? *from.owner : *to.owner;
    }
    if (from.may_be_compressed != to.may_be_compressed) {
        return from.may_be_compressed ? *from.owner : *to.owner;
    }
    const bool only_target_has_one =
        !from.owner->group(engine_kind::copy) && to.owner->group(engine_kind::copy);
    return only_target_has_one ? *to.owner : *from.owner;
}

bool crosses_cards(const place& from, const place& to)
{
    return from.on_gpu() && to.on_gpu() && from.owner->card != to.owner->card;
}

bool suits_cpu_map(const place& from, const place& to, size_t bytes, const settings& config)
{
    const bool reads = from.kind == memory_kind::device;
    const bool writes = to.kind == memory_kind::device;
    return config.cpu_map != UCS_NO && (reads || writes) && from.kind != memory_kind::shared &&
           to.kind != memory_kind::shared && (!reads || bytes <= config.cpu_map_max_read) &&
           (!writes || bytes <= config.cpu_map_max_write);
}

route choose_route(const place& from, const place& to, size_t bytes, route_facts facts,
                   const settings& config)
{
    const link_class link = link_between(from, to);
    if (link == link_class::none) {
        return {route_kind::host, link, nullptr, "both buffers are in host memory"};
    }
    const device& gpu = engine_device(from, to);
    if (facts.cpu_mapped && suits_cpu_map(from, to, bytes, config)) {
        return {route_kind::mapped, link, &gpu, "it is small, and the CPU has the memory mapped"};
    }
    if (from.driver == nullptr || to.driver == nullptr) {
        return {route_kind::staged, link, &gpu, "one buffer is pageable and not pinned"};
    }
    if (from.driver != to.driver) {
        return {route_kind::staged, link, &gpu, "the buffers belong to different drivers"};
    }
    if (crosses_cards(from, to) && !facts.peers_reach) {
        return {route_kind::staged, link, &gpu, facts.why_no_reach};
    }
    return pick_engine(gpu, link, bytes, config.engine);
}

kernel_estimate estimate_kernel(const route_cost& on_engine, size_t bytes, size_t rows)
{
    // An engine starts each row by itself. This is an NVIDIA H100's time for one.
    constexpr double row_time = 4e-9;
    const double saved = on_engine.overhead + static_cast<double>(rows - 1) * row_time;
    const double moving = static_cast<double>(bytes) / on_engine.bandwidth;
    // The bytes of a large copy are all its cost, and would keep the compute engine from its work.
    return {moving <= saved + on_engine.latency ? from_seconds(saved) : steady::duration::zero(),
            from_seconds(moving)};
}

steady::duration launch_cost(const settings& config)
{
    // The marker that goes first.
    return from_seconds(overhead_of(config) + latency_of(config));
}

route_cost cost_of(const route& way, const settings& config)
{
    constexpr double memcpy_bandwidth = 10e9;
    if (way.kind == route_kind::host) {
        return {20e-9, 0, memcpy_bandwidth};
    }
    const route_cost engine{overhead_of(config), latency_of(config),
                            link_bandwidth(way.link, *way.runs_on, config)};
    if (way.kind == route_kind::mapped) {
        // A cost is one line for all sizes: this one meets an engine's time at the size limit.
        const bool writes = way.link == link_class::to_device;
        const size_t limit = writes ? config.cpu_map_max_write : config.cpu_map_max_read;
        return {writes ? 0.2e-6 : 1e-6, 0,
                std::min(static_cast<double>(limit) / engine.latency, memcpy_bandwidth)};
    }
    if (way.kind != route_kind::staged) {
        return engine;
    }
    if (way.link == link_class::card) {
        return {2 * engine.overhead, 2 * engine.latency,
                link_bandwidth(link_class::to_device, *way.runs_on, config) / 2};
    }
    return {engine.overhead, engine.latency, std::min(engine.bandwidth, memcpy_bandwidth)};
}

} // namespace ucxze
