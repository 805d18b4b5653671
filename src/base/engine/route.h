// Which way a copy goes and what it costs. Pure functions: transfers, a host's estimates and
// ucx_ze_info all read these.
#pragma once

#include "base/memory/place.h"
#include "base/util/config.h"
#include "base/util/counters.h"

namespace ucxze
{

enum class link_class : uint8_t { none, to_device, from_device, local, tile, card };

struct route {
    route_kind kind;
    link_class link;
    const device* runs_on; // null for a copy within host memory
    const char* reason;    // for the log

    engine_kind engine() const { return static_cast<engine_kind>(kind); }
};

// What only a probe or a mapping can tell.
struct route_facts {
    bool peers_reach = false; // engine_device() can use the other card's buffer
    bool cpu_mapped = false;  // the device memory involved is safely mapped
    const char* why_no_reach = "the cards do not reach each other";
};

// The device whose engine would copy. At least one of the places is on a GPU.
const device& engine_device(const place& from, const place& to);

// The questions that decide which facts choose_route() needs.
bool crosses_cards(const place& from, const place& to);
bool suits_cpu_map(const place& from, const place& to, size_t bytes, const settings& config);

route choose_route(const place& from, const place& to, size_t bytes, route_facts facts,
                   const settings& config);

struct route_cost {
    double overhead;  // seconds of host time, among many copies
    double latency;   // seconds until a small copy is seen done
    double bandwidth; // bytes a second
};

// An estimate that the user set, or else ours.
inline double or_default(double setting, double fallback)
{
    return setting > 0 ? setting : fallback;
}

route_cost cost_of(const route& way, const settings& config);

// For copies that a kernel would make in place of an engine.
struct kernel_estimate {
    steady::duration saved;  // zero where an engine should make them whatever else is under way
    steady::duration moving; // the time that their bytes take

    void operator+=(const kernel_estimate& more)
    {
        *this = {saved + more.saved, moving + more.moving};
    }
    void operator-=(const kernel_estimate& less)
    {
        *this = {saved - less.saved, moving - less.moving};
    }
};

kernel_estimate estimate_kernel(const route_cost& on_engine, size_t bytes, size_t rows);
// What copies have to save for a launch to pay.
steady::duration launch_cost(const settings& config);

} // namespace ucxze
