// Which way a copy goes and what it costs. Pure functions: transfers, UCP's estimates and
// ucx_ze_info all read these.
#pragma once

#include "base/node.h"
#include "base/settings.h"

namespace ucxze
{

enum class memory_kind : uint8_t { pageable, pinned, device, shared };

struct place {
    memory_kind kind = memory_kind::pageable;
    // An import from a device that this process cannot see; `owner` is where it was imported.
    bool foreign = false;
    // Then no other card can use it. Set where a copy crosses cards, and on imports.
    bool may_be_compressed = false;
    const device* owner = nullptr; // of device and shared memory
    const driver* home = nullptr;  // of all but pageable memory

    bool on_gpu() const { return owner != nullptr; }
    bool migrates() const { return kind == memory_kind::shared && owner->migrates_shared_memory; }
    static place of(memory_kind kind, const device& gpu)
    {
        const bool on_gpu = kind == memory_kind::device || kind == memory_kind::shared;
        return {kind, false, false, on_gpu ? &gpu : nullptr,
                kind == memory_kind::pageable ? nullptr : gpu.home};
    }
    static place memory_of(const device& gpu) { return of(memory_kind::device, gpu); }
    static place pinned_for(const driver& home)
    {
        return {memory_kind::pinned, false, false, nullptr, &home};
    }
};

// The first three are the engine kinds.
enum class route_kind : uint8_t { compute, copy, link, mapped, staged, host };
constexpr size_t route_kind_count = 6;
const char* name_of(route_kind kind);

enum class link_class : uint8_t { none, to_device, from_device, local, tile, card };

struct route {
    route_kind kind;
    link_class link;
    const device* runs_on; // null for a copy within host memory

    engine_kind engine() const { return static_cast<engine_kind>(kind); }
};

// What only a probe or a mapping can tell.
struct route_facts {
    bool peers_reach = false; // engine_device() can use the other card's buffer
    bool cpu_mapped = false;  // the device memory involved is safely mapped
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

} // namespace ucxze
