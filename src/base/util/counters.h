// What the transports did, for UCX_ZE_STATS and for /ze in UCX's VFS. Any thread may call.
#pragma once

#include "base/util/clock.h"

#include <array>
#include <atomic>
#include <cstdio>
#include <deque>
#include <functional>
#include <list>
#include <mutex>
#include <string>

namespace ucxze
{

enum class transport : uint8_t { copy, ipc };
constexpr size_t transport_count = 2;
const char* name_of(transport which);

// The first three are the engine kinds.
enum class route_kind : uint8_t { compute, copy, link, mapped, staged, host };
constexpr size_t route_kind_count = 6;
const char* name_of(route_kind kind);

// The files in /ze/events carry these names.
enum class counter_id : uint8_t {
    batches,
    frees_noticed,
    pins,
    exports,
    export_evictions,
    import_hits,
    import_misses,
    import_evictions,
    relays,          // a peer's memory was copied with its owner's help
    ring_detours,    // a copy went round the application's work on a copy engine
    kernel_launches, // of lists of copies
    kernel_copies,   // in those
    kernel_detours,  // a copy of a batch took an engine, since no kernel could be launched then
    kernel_reductions,
    fallback_engine,    // another engine took a copy
    fallback_peer,      // two cards go through the host
    fallback_ipc,       // a remote key could not be used, so the host takes another route
    fallback_pin,       // registered memory is staged
    fallback_staging,   // pageable memory went straight to the driver
    fallback_cpu_map,   // small copies stay on an engine
    fallback_kernel,    // the driver builds or runs none
    fallback_detection, // the driver would not say what a pointer is
    count
};

std::string cpu_map_fallback(const std::string& memory, const std::string& cause);

// One interface's share. It has one writer at a time, so counting needs no locked instruction.
class route_counts
{
public:
    void add(route_kind kind, size_t bytes)
    {
        bump(totals_[static_cast<size_t>(kind)].ops, 1);
        bump(totals_[static_cast<size_t>(kind)].bytes, bytes);
    }

private:
    friend class counters;
    static void bump(std::atomic<uint64_t>& counter, uint64_t amount)
    {
        counter.store(counter.load(std::memory_order_relaxed) + amount, std::memory_order_relaxed);
    }

    struct total {
        std::atomic<uint64_t> ops;
        std::atomic<uint64_t> bytes;
    };
    std::array<total, route_kind_count> totals_{};
    bool in_use_ = false;
};

class counters
{
public:
    route_counts& take_share(transport which);
    void return_share(route_counts& share);

    void count(counter_id what, uint64_t times = 1)
    {
        values_[static_cast<size_t>(what)].fetch_add(times, std::memory_order_relaxed);
    }
    uint64_t value(counter_id what) const { return values_[static_cast<size_t>(what)]; }
    // Counts, and warns unless this same message was given lately. After a burst of new ones, each
    // counter warns once a second at most.
    void fall_back(counter_id what, const std::string& cause_and_remedy);

    // For the work that our own threads have yet to finish.
    void count_tasks_with(std::function<size_t()> service_tasks);
    void publish();
    void withdraw();
    void print(std::FILE* out) const;

private:
    uint64_t sum(transport which, route_kind kind, bool bytes) const;

    mutable std::mutex mutex_;
    std::array<std::list<route_counts>, transport_count> shares_;
    std::array<std::atomic<uint64_t>, static_cast<size_t>(counter_id::count)> values_{};
    std::deque<std::string> fallbacks_; // the latest that were logged
    // When each counter's warnings so far would have been due at one a second.
    std::array<steady::time_point, static_cast<size_t>(counter_id::count)> warned_until_{};
    std::mutex tasks_mutex_;
    std::function<size_t()> service_tasks_;
};

} // namespace ucxze
