// The process-wide memtype cache. No hook tells us of allocations, so each buffer of each operation
// is checked against the driver. Any thread may call.
//
// The driver is asked only about memory that an operation names: it reads an allocation's record
// after dropping its lock, so a query that races with the application's free reads freed memory.
// Frees are learned from the driver's callback, or when an address is reused. Neither sees them
// all, so an allocation that no operation has named for a while is dropped as if it had been freed.
#pragma once

#include "base/counters.h"
#include "base/host_ranges.h"
#include "base/route.h"

#include <atomic>
#include <chrono>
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
    uint64_t stamp = 0; // equal stamps mean equal pages
    place where;
    bool shareable = false;  // device memory that one dma-buf holds and that the stamp identifies
    bool is_virtual = false; // a mapping of physical memory
    bool is_ours = false;    // an own_buffer; all but test buffers are made for export

    // The driver compresses neither kind, whatever it does to the device's other memory.
    bool is_born_plain() const { return is_virtual || is_ours; }
    uintptr_t end() const { return base + size; }
    bool contains(uintptr_t address) const { return address - base < size; }
    bool contains(uintptr_t address, size_t bytes) const
    {
        return contains(address) && bytes <= end() - address;
    }
};

// Holds something that keeps an allocation's pages alive, and must let go when it is dropped.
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
    static constexpr auto sweep_interval = std::chrono::milliseconds(200);

    // `request_sweep` is to have sweep() called once, after the interval.
    memory_map(const node& gpus, counters& stats, std::function<void()> request_sweep);
    memory_map(const memory_map&) = delete;
    memory_map& operator=(const memory_map&) = delete;
    ~memory_map();

    // Asks the driver what is at `address` now, and drops whatever that contradicts.
    allocation verify(uintptr_t address, size_t bytes = 1);

    // For a buffer that may span several virtual mappings: the result is the first of them, grown
    // over those that follow it without a gap.
    allocation verify_span(uintptr_t address, size_t bytes);

    // For own_buffer. The record stays until forget(), which must precede the free.
    allocation adopt(const void* base);
    void forget(uintptr_t base);

    // For registrations that end before their memory is freed, which those in UCP's cache do not.
    // A registered allocation is never dropped for being idle.
    void count_registration(const allocation& memory, int change);

    // Says that something now keeps these pages alive, so that their free has to be noticed soon.
    void watch(const allocation& held, bool is_pooled);
    bool is_recorded(const allocation& memory) const;

    void add_listener(free_listener& listener);
    void remove_listener(free_listener& listener);

    // Drops what has been idle for too long.
    void sweep();

    // Hears of each allocation before anyone else can. Set before first use.
    void (*before_recording)(uintptr_t base, size_t size) = nullptr;

private:
    // Times count sweeps.
    struct entry {
        allocation memory;
        mutable std::atomic<uint64_t> last_named{0};
        uint64_t due = 0; // zero unless it is in by_due_
        unsigned registrations = 0;
        bool is_watched = false;
        bool has_free_callback = false;
    };
    using entry_map = std::map<uintptr_t, entry>;

    allocation ask_driver(uintptr_t address, size_t bytes) const;
    allocation reconcile(allocation current, uintptr_t address);
    std::optional<allocation> find(uintptr_t address) const;
    entry* entry_of(const allocation& memory);
    void schedule(entry& known);
    void replace(uintptr_t start, uintptr_t end, const allocation* successor);
    void erase(entry_map::iterator dropped, std::vector<allocation>& erased);
    void tell_listeners(const std::vector<allocation>& erased);
    static void on_driver_free(void* base);

    const node& gpus_;
    counters& stats_;
    std::function<void()> request_sweep_;
    host_ranges host_;

    std::mutex update_mutex_; // orders changes, and UCM's events with them
    mutable std::shared_mutex mutex_;
    entry_map entries_;
    std::set<std::pair<uint64_t, uintptr_t>> by_due_;
    uint64_t now_ = 0;
    bool is_sweep_requested_ = false;
    std::atomic<bool> is_empty_{true};

    std::shared_mutex listeners_mutex_;
    std::vector<free_listener*> listeners_;
};

} // namespace ucxze
