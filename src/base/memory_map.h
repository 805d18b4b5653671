// The process-wide memtype cache. No hook tells us of allocations or frees: a buffer is checked
// against the driver once a message, and a sweep finds the frees that no message reveals.
#pragma once

#include "base/counters.h"
#include "base/host_ranges.h"
#include "base/route.h"

#include <atomic>
#include <deque>
#include <functional>
#include <map>
#include <mutex>
#include <set>
#include <shared_mutex>

namespace ucxze
{

// One allocation, pool chunk or virtual mapping; or, with no stamp, a stretch of pageable memory.
struct allocation {
    uintptr_t base = 0;
    size_t size = 0;
    uint64_t id = 0;    // the driver's; the chunks of a pool share one
    uint64_t stamp = 0; // differs from that of anything else that was ever at this address
    place where;
    bool shareable = false; // device memory that one dma-buf holds and that the stamp identifies
    unsigned registrations = 0; // see memory_map::count_registration()

    uintptr_t end() const { return base + size; }
    bool contains(uintptr_t address) const { return address - base < size; }
    bool contains(uintptr_t address, size_t bytes) const
    {
        return contains(address) && bytes <= end() - address;
    }
};

// Holds something that keeps an allocation's pages alive, and must let go when it is freed.
class free_listener
{
public:
    // Called on any thread, with no lock of the map held.
    virtual void on_free(const allocation& freed) = 0;

protected:
    ~free_listener() = default;
};

class memory_map
{
public:
    // `on_use` is called when an empty map gets an allocation, and so needs sweeps.
    memory_map(const node& gpus, counters& stats, std::function<void()> on_use);

    // The chunks of a pool of host or shared memory differ in nothing that a copy or a registration
    // depends on, so `loose` lets one stand for the next and saves a driver call.
    enum class bounds { exact, loose };

    // Asks the driver what is at `address` now, and drops whatever that contradicts.
    allocation verify(uintptr_t address, size_t bytes = 1, bounds wanted = bounds::exact);

    // Verifies each mapping of a buffer that may span several, as virtual memory does. The result
    // is the first of them, grown over those that follow it without a gap.
    allocation verify_span(uintptr_t address, size_t bytes, bounds wanted = bounds::exact);

    // What verify() said last, without a driver call, or null; valid until this thread's next call.
    // Right only for memory that is registered, or that UCP has detected for this message.
    const allocation* recall(uintptr_t address) const;

    allocation recall_or_verify(uintptr_t address)
    {
        const allocation* known = recall(address);
        return known != nullptr ? *known : verify(address);
    }

    // For registrations that end before their memory is freed, which those in UCP's cache do not.
    void count_registration(const allocation& memory, int change);

    void add_listener(free_listener& listener);
    void remove_listener(free_listener& listener);

    // Has every sweep check this allocation. False if it is already known to be freed.
    bool watch(const allocation& held);

    // Checks a few watched allocations. A program that allocates, sends and frees in a loop would
    // fill the device between two sweeps, so this precedes each new hold on device memory.
    void check_recent();

    void sweep();

    // Hears of each allocation before anyone else can. Set before first use.
    void (*before_recording)(uintptr_t base, size_t size) = nullptr;

private:
    struct identity;

    bool ask_identity(uintptr_t address, identity& found) const;
    allocation ask_range(const identity& found, uintptr_t address, size_t bytes) const;
    allocation reconcile(const allocation& current, uintptr_t address);
    std::optional<allocation> find(uintptr_t address) const;
    void replace(const allocation& current, uint64_t only_stamp = 0);
    void recheck(const std::vector<uintptr_t>& bases);

    const node& gpus_;
    counters& stats_;
    std::function<void()> on_use_;
    host_ranges host_;

    std::mutex update_mutex_; // orders changes, and UCM's events with them
    mutable std::shared_mutex mutex_;
    std::map<uintptr_t, allocation> entries_;
    std::set<uintptr_t> watched_;
    std::deque<uintptr_t> recently_watched_;
    uintptr_t sweep_cursor_ = 0;
    uintptr_t watch_cursor_ = 0;
    size_t added_since_sweep_ = 0;
    std::atomic<bool> is_empty_{true};

    std::shared_mutex listeners_mutex_;
    std::vector<free_listener*> listeners_;
};

} // namespace ucxze
