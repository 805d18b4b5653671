// The process-wide memtype cache. No hook tells us of allocations, so each buffer of each operation
// is checked against the driver. Any thread may call.
//
// The driver cannot safely be asked about any other memory (see pointer_query.h).
// Frees are learned from the driver's callback, or when an address is reused. Neither sees them
// all, so an allocation whose pages we keep alive is dropped, as if freed, when no operation has
// named it for a while. The others stay until there are too many.
#pragma once

#include "base/memory/free_callback.h"
#include "base/memory/host_ranges.h"
#include "base/util/counters.h"

#include <atomic>
#include <chrono>
#include <functional>
#include <map>
#include <mutex>
#include <set>
#include <shared_mutex>

namespace ucxze
{

// Holds something that keeps an allocation's pages alive, and must let go when it is dropped.
class free_listener
{
public:
    // Called on any thread, with no lock of the cache held.
    virtual void on_free(const allocation& freed) = 0;
    // Follows inside the application's free, which should leave the pages available. Waits for a
    // bounded time.
    virtual void await_release(uintptr_t base) = 0;

protected:
    ~free_listener() = default;
};

class memtype_cache
{
public:
    static constexpr auto sweep_interval = std::chrono::milliseconds(200);

    // `request_sweep` is to have sweep() called once, after the interval.
    memtype_cache(const node& gpus, counters& stats, std::function<void()> request_sweep);
    memtype_cache(const memtype_cache&) = delete;
    memtype_cache& operator=(const memtype_cache&) = delete;

    // Asks the driver what is at `address` now, and drops whatever that contradicts.
    allocation verify(uintptr_t address, size_t bytes = 1);

    // For a buffer that may span several virtual mappings: the result is the first of them, grown
    // over those that follow it without a gap.
    allocation verify_span(uintptr_t address, size_t bytes);

    // The same, but throws if the buffer overruns what it finds.
    allocation verify_whole(uintptr_t address, size_t bytes);

    // For own_buffer. The record stays until forget(), which must precede the free.
    allocation adopt(const void* base);
    void forget(uintptr_t base);

    // For registrations that end before their memory is freed, which cached ones do not.
    // A registered allocation is never dropped for being idle.
    void count_registration(const allocation& memory, int change);

    // Says that something now keeps these pages alive, so that their free has to be noticed soon.
    void watch(const allocation& held, bool is_pooled);
    bool is_recorded(const allocation& memory) const;

    void add_listener(free_listener& listener);
    void remove_listener(free_listener& listener);

    // Drops what has been idle for too long.
    void sweep();

    // For a host that has caches of its own. Both are called under the cache's lock.
    struct host_hooks {
        // Hears of each allocation before anyone else can, and at first of those known already.
        void (*before_recording)(uintptr_t base, size_t size) = nullptr;
        // Before another allocation at that address shows.
        void (*on_dropping)(uintptr_t base, size_t size) = nullptr;
    };
    void set_hooks(host_hooks hooks);

private:
    // Times count sweeps.
    struct entry {
        allocation memory;
        mutable std::atomic<uint64_t> last_named{0};
        uint64_t due = 0;    // zero unless it is in by_due_
        uint64_t serial = 0; // zero unless it is in unwatched_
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
    void unschedule(entry& known);
    void on_application_free(uintptr_t base);
    void replace(uintptr_t start, uintptr_t end, const allocation* successor);
    void erase(entry_map::iterator dropped, std::vector<allocation>& erased);
    void tell_listeners(const std::vector<allocation>& erased);

    const node& gpus_;
    counters& stats_;
    std::function<void()> request_sweep_;
    host_ranges host_;

    std::mutex update_mutex_; // orders changes, and the hooks with them
    host_hooks hooks_;
    mutable std::shared_mutex mutex_;
    entry_map entries_;
    std::set<std::pair<uint64_t, uintptr_t>> by_due_;
    std::map<uint64_t, uintptr_t> unwatched_; // oldest first
    uint64_t next_serial_ = 1;
    uint64_t now_ = 0;
    bool is_sweep_requested_ = false;
    std::atomic<bool> is_empty_{true};

    std::shared_mutex listeners_mutex_;
    std::vector<free_listener*> listeners_;
    const free_callback free_callback_; // last, so that its calls end first
};

} // namespace ucxze
