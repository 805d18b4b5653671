#include "test/support/traffic.h"

#include "test/support/driver.h"
#include "test/support/process.h"

#include <ucs/vfs/base/vfs_obj.h>

namespace ucxze::test
{
namespace
{

/// Anything larger is bulk data, which belongs on an engine.
constexpr size_t largest_cpu_copy = 64 * kib;

uint64_t read_counter(const std::string& path)
{
    ucs_string_buffer_t text;
    ucs_string_buffer_init(&text);
    const owned<ucs_string_buffer_t*> owner(&text, ucs_string_buffer_cleanup);
    check(ucs_vfs_path_read_file(path.c_str(), &text), path.c_str());
    return std::stoull(ucs_string_buffer_cstr(&text));
}

bool is_allowed(route_id route, memory_place destination, memory_place source, size_t size)
{
    if (!destination.on_gpu() && !source.on_gpu()) {
        return route == route_id::host;
    }
    const auto either_is = [&](memory_kind kind) {
        return destination.kind == kind || source.kind == kind;
    };
    switch (route) {
    case route_id::compute:
        return placement(destination, source).group == engine_group::compute;
    case route_id::copy:
    case route_id::link:
        return placement(destination, source).group == engine_group::copy_only;
    case route_id::mapped:
        return size <= largest_cpu_copy && either_is(memory_kind::ze_device) &&
               variable("UCX_ZE_CPU_MAP") != "n";
    case route_id::staged:
        if (!destination.on_gpu() || !source.on_gpu()) {
            return either_is(memory_kind::pageable);
        }
        return !can_reach(source.device, destination.device) ||
               ((either_is(memory_kind::ze_managed) || may_compress()) &&
                source.device != destination.device);
    case route_id::host:
        break;
    }
    return false;
}

/// A staged operation is two copies, each between one buffer and the host.
std::string misplaced_copies(const std::vector<seen_copy>& copies, copy_side destination,
                             copy_side source, bool staged)
{
    const memory_place to = destination.place;
    const memory_place from = source.place;
    for (const seen_copy& copy : copies) {
        const bool reads = source.contains(copy.source);
        if (!reads && !destination.contains(copy.destination)) {
            continue;
        }
        const memory_place host(memory_kind::ze_host);
        const placement expected(staged && reads ? host : to, staged && !reads ? host : from);
        // Only its own card can reach compressed memory.
        const bool may_swap = may_compress() && to.on_gpu() && from.on_gpu() && !staged;
        if ((copy.engine.device != expected.device &&
             !(may_swap && copy.engine.device == to.device)) ||
            copy.engine.group() != expected.group) {
            return "a copy ran on group " + std::to_string(copy.engine.ordinal) + " of device " +
                   std::to_string(copy.engine.device) + ", not on a " +
                   (expected.group == engine_group::compute ? "compute" : "copy-only") +
                   " group of device " + std::to_string(expected.device);
        }
    }
    return {};
}

} // namespace

void wait_for_service()
{
    wait_until("the service threads", [] { return read_counter("/ze/service_tasks") == 0; });
}

uint64_t event_count(const std::string& name)
{
    return read_counter("/ze/events/" + name);
}

traffic::traffic(transport_id transport) : transport_(transport)
{
    for (size_t route = 0; route < route_count; ++route) {
        first_ops_[route] = counter(route, "ops");
        first_bytes_[route] = counter(route, "bytes");
    }
}

uint64_t traffic::counter(size_t route, const char* what) const
{
    return read_counter(std::string("/ze/") + name_of(transport_) + "/" + route_names[route] + "/" +
                        what);
}

uint64_t traffic::ops(route_id route) const
{
    return counter(size_t(route), "ops") - first_ops_[size_t(route)];
}

uint64_t traffic::bytes(route_id route) const
{
    return counter(size_t(route), "bytes") - first_bytes_[size_t(route)];
}

uint64_t traffic::ops() const
{
    uint64_t total = 0;
    for (size_t route = 0; route < route_count; ++route) {
        total += ops(route_id(route));
    }
    return total;
}

uint64_t traffic::bytes() const
{
    uint64_t total = 0;
    for (size_t route = 0; route < route_count; ++route) {
        total += bytes(route_id(route));
    }
    return total;
}

std::string traffic::unexpected_routes(memory_place destination, memory_place source,
                                       size_t size) const
{
    std::string found;
    for (size_t route = 0; route < route_count; ++route) {
        if (ops(route_id(route)) > 0 && !is_allowed(route_id(route), destination, source, size)) {
            found.append(found.empty() ? "" : ", ").append(route_names[route]);
        }
    }
    return found;
}

placement::placement(memory_place destination, memory_place source)
    : device(source.on_gpu() ? source.device : destination.device), group(engine_group::compute)
{
    const bool same_device = source.kind == memory_kind::ze_device &&
                             destination.kind == memory_kind::ze_device &&
                             source.device == destination.device;
    const std::string forced = variable("UCX_ZE_ENGINE");
    if (forced == "compute" || (same_device && forced != "copy")) {
        return;
    }
    for (const memory_place& side : {source, destination}) {
        if (side.on_gpu() && devices().at(side.device).has_copy_only_group()) {
            device = side.device;
            group = engine_group::copy_only;
            return;
        }
    }
}

std::string watched_copy::fault(copy_side destination, copy_side source, size_t size)
{
    if (counted_.bytes() != size || (size > 0 && counted_.ops() != 1)) {
        return "counted " + std::to_string(counted_.bytes()) + " bytes in " +
               std::to_string(counted_.ops()) + " operations";
    }
    if (size == 0) {
        return {};
    }
    const std::string routes = counted_.unexpected_routes(destination.place, source.place, size);
    if (!routes.empty()) {
        return "took the route " + routes;
    }
    const std::vector<seen_copy> copies = spy_.take().copies;
    if (counted_.ops(route_id::mapped) + counted_.ops(route_id::host) == 0 && copies.empty() &&
        event_count("kernel_launches") == launches_) {
        return "no copy reached the driver";
    }
    return misplaced_copies(copies, destination, source, counted_.ops(route_id::staged) > 0);
}

} // namespace ucxze::test
