#include "base/memory_map.h"

#include "base/hash.h"

#include <ucm/api/ucm.h>

#include <algorithm>

namespace ucxze
{
namespace
{

// Advances with every change and sweep of any map, and so empties each thread's copies.
std::atomic<uint64_t> generation{1};

// A thread's own copy of its latest answers, so that a warm lookup takes no lock.
class thread_cache
{
public:
    const allocation* find(uintptr_t address, uint64_t now)
    {
        if (const slot& own = slots_[index_for(address)]; own.answers(address, now)) {
            return &own.answer;
        }
        for (const uint8_t index : recent_) {
            if (slots_[index].answers(address, now)) {
                return &slots_[index].answer;
            }
        }
        return nullptr;
    }

    const allocation& store(uintptr_t address, const allocation& answer, uint64_t now)
    {
        recent_[next_recent_++ % std::size(recent_)] = index_for(address);
        return (slots_[index_for(address)] = {now, answer}).answer;
    }

private:
    struct slot {
        uint64_t generation = 0;
        allocation answer;

        bool answers(uintptr_t address, uint64_t now) const
        {
            return generation == now && answer.contains(address);
        }
    };
    static constexpr unsigned index_bits = 7;

    static uint8_t index_for(uintptr_t address)
    {
        return (address * 0x9e3779b97f4a7c15) >> (64 - index_bits);
    }

    slot slots_[size_t{1} << index_bits];
    // Slots go by address, so these are what finds an allocation from another of its addresses.
    uint8_t recent_[4]{};
    uint8_t next_recent_ = 0;
};

thread_local constinit thread_cache latest;

allocation pageable(uintptr_t address, size_t bytes)
{
    return {.base = address, .size = std::max<size_t>(bytes, 1), .where = {}};
}

memory_kind kind_of(ze_memory_type_t type)
{
    switch (type) {
    case ZE_MEMORY_TYPE_DEVICE:
        return memory_kind::device;
    case ZE_MEMORY_TYPE_SHARED:
        return memory_kind::shared;
    default: // newer versions of the API add kinds of host memory
        return memory_kind::pinned;
    }
}

[[gnu::cold, gnu::noinline]] void report_unanswered(counters& stats, driver_result result)
{
    if (process_life::driver_usable()) {
        stats.fall_back(event::fallback_detection,
                        "ucx-ze: a buffer is taken for what it last was, or for host memory: " +
                            result.text() + "; ucx_ze_info --check tests the driver");
    }
}

bool is_virtual_mapping(const allocation& memory)
{
    ze_memory_access_attribute_t access{};
    size_t reserved = 0;
    return memory.where.kind == memory_kind::device &&
           !ZE_PERSIST(zeVirtualMemGetAccessAttribute, memory.where.home->context.get(),
                       reinterpret_cast<void*>(memory.base), memory.size, &access, &reserved)
                .failed();
}

// A free callback cannot be withdrawn, and so may outlive the map that asked for it.
struct live_maps {
    std::shared_mutex mutex;
    std::vector<memory_map*> all;

    static live_maps& get()
    {
        static auto& instance = *new live_maps;
        return instance;
    }
};

} // namespace

memory_map::memory_map(const node& gpus, counters& stats, std::function<void()> request_sweep)
    : gpus_(gpus), stats_(stats), request_sweep_(std::move(request_sweep))
{
    ++generation;
    const std::unique_lock lock(live_maps::get().mutex);
    live_maps::get().all.push_back(this);
}

memory_map::~memory_map()
{
    const std::unique_lock lock(live_maps::get().mutex);
    std::erase(live_maps::get().all, this);
}

inline allocation memory_map::ask_driver(uintptr_t address, size_t bytes) const
{
    // Driver 22.43 gives every IPC import this id, so one cannot be told from the next.
    constexpr uint32_t anonymous_id = UINT32_MAX;
    void* const pointer = reinterpret_cast<void*>(address);
    allocation memory = pageable(address, bytes);
    bool every_driver_answered = true;
    for (const driver& home : gpus_.drivers()) {
        ze_memory_allocation_properties_t properties{};
        properties.stype = ZE_STRUCTURE_TYPE_MEMORY_ALLOCATION_PROPERTIES;
        ze_device_handle_t handle = nullptr;
        const driver_result result =
            ZE_PERSIST(zeMemGetAllocProperties, home.context.get(), pointer, &properties, &handle);
        if (result.failed()) {
            report_unanswered(stats_, result);
            every_driver_answered = false;
        }
        if (result.failed() || properties.type == ZE_MEMORY_TYPE_UNKNOWN) {
            continue;
        }
        memory.id = properties.id;
        memory.where = {.kind = kind_of(properties.type), .home = &home};
        if (memory.where.kind != memory_kind::pinned) {
            // Shared memory need not belong to a device.
            const device* tile = gpus_.first_tile_of(handle);
            memory.where.owner =
                tile != nullptr ? tile : *std::ranges::find(gpus_.tiles(), &home, &device::home);
        }
        // A freed pool chunk has its pool's properties and no range. The padding behind a chunk
        // has that chunk's range, which does not hold it.
        void* base = nullptr;
        size_t size = 0;
        if (!ZE_PERSIST(zeMemGetAddressRange, home.context.get(), pointer, &base, &size).failed() &&
            address - reinterpret_cast<uintptr_t>(base) < size) {
            memory.base = reinterpret_cast<uintptr_t>(base);
            memory.size = size;
            memory.stamp = mix(mix(mix(home.index, memory.id), memory.base), size) | 1;
            memory.shareable = memory.where.kind == memory_kind::device &&
                               memory.where.owner->handle == handle &&
                               static_cast<uint32_t>(memory.id) != anonymous_id;
        }
        return memory;
    }
    return every_driver_answered ? memory : find(address).value_or(memory);
}

std::optional<allocation> memory_map::find(uintptr_t address) const
{
    if (is_empty_.load(std::memory_order_relaxed)) {
        return std::nullopt;
    }
    const std::shared_lock lock(mutex_);
    const auto next = entries_.upper_bound(address);
    if (next == entries_.begin() || !std::prev(next)->second.memory.contains(address)) {
        return std::nullopt;
    }
    std::prev(next)->second.last_named.store(now_, std::memory_order_relaxed);
    return std::prev(next)->second.memory;
}

allocation memory_map::verify(uintptr_t address, size_t bytes)
{
    if (host_.contain(address)) {
        return pageable(address, bytes);
    }
    const allocation current = ask_driver(address, bytes);
    const allocation* cached = latest.find(address, generation.load(std::memory_order_acquire));
    if (cached == nullptr || cached->stamp != current.stamp) {
        return reconcile(current, address);
    }
    return current.stamp != 0 ? *cached : current;
}

// Brings the map, and this thread's copy of it, in line with what the driver has just said.
[[gnu::noinline]] allocation memory_map::reconcile(allocation current, uintptr_t address)
{
    const uint64_t now = generation.load(std::memory_order_acquire);
    const allocation known = find(address).value_or(allocation{});
    if (known.stamp == current.stamp && current.stamp != 0) {
        return latest.store(address, known, now);
    }
    if (known.stamp == current.stamp) {
        // Only this address is known: the length is the caller's word.
        latest.store(address, pageable(address, 1), now);
    } else if (current.stamp == 0) {
        replace(address, address + 1, nullptr);
    } else {
        current.is_virtual = is_virtual_mapping(current);
        replace(current.base, current.end(), &current);
    }
    return current;
}

// UCP calls this for every buffer of every message, host buffers too.
[[gnu::flatten]] allocation memory_map::verify_span(uintptr_t address, size_t bytes)
{
    // What follows any other allocation is not the caller's, and its owner may be freeing it.
    allocation span = verify(address, bytes);
    while (span.is_virtual && bytes > span.end() - address) {
        const allocation next = verify(span.end());
        if (!next.is_virtual) {
            break;
        }
        span.size = next.end() - span.base;
        span.shareable = false;
    }
    return span;
}

allocation memory_map::adopt(const void* base)
{
    allocation made = ask_driver(reinterpret_cast<uintptr_t>(base), 1);
    made.is_ours = true;
    if (made.stamp != 0) {
        replace(made.base, made.end(), &made);
    }
    return made;
}

void memory_map::forget(uintptr_t base)
{
    replace(base, base + 1, nullptr);
}

memory_map::entry* memory_map::entry_of(const allocation& memory)
{
    const auto found = entries_.find(memory.base);
    return found != entries_.end() && found->second.memory.stamp == memory.stamp ? &found->second
                                                                                 : nullptr;
}

bool memory_map::is_recorded(const allocation& memory) const
{
    return find(memory.base).value_or(allocation{}).stamp == memory.stamp;
}

void memory_map::count_registration(const allocation& memory, int change)
{
    const std::unique_lock lock(mutex_);
    if (entry* known = entry_of(memory);
        known != nullptr && (change > 0 || known->registrations > 0)) {
        known->registrations += change;
        known->last_named = now_;
        schedule(*known);
    }
}

void memory_map::watch(const allocation& held, bool is_pooled)
{
    const std::unique_lock lock(mutex_);
    entry* known = entry_of(held);
    if (known == nullptr || held.is_ours || std::exchange(known->is_watched, true)) {
        return;
    }
    // A pool has one callback for all its chunks, and an unmapping calls none.
    const driver& home = *held.where.home;
    free_callback_description description{.callback = on_driver_free,
                                          .argument = reinterpret_cast<void*>(held.base)};
    known->has_free_callback =
        home.register_free_callback != nullptr && !is_pooled && !held.is_virtual &&
        home.register_free_callback(home.native_context, &description, description.argument) ==
            ZE_RESULT_SUCCESS;
    schedule(*known);
}

// Inside the application's zeMemFree.
void memory_map::on_driver_free(void* base)
{
    if (process_life::driver_usable()) {
        const std::shared_lock lock(live_maps::get().mutex);
        for (memory_map* map : live_maps::get().all) {
            map->forget(reinterpret_cast<uintptr_t>(base));
        }
    }
}

void memory_map::schedule(entry& known)
{
    // The short life has peers let go of freed memory within a second. The long one bounds the map,
    // and covers a deferred free, which skips the callback.
    constexpr uint64_t short_life = std::chrono::milliseconds(600) / sweep_interval;
    constexpr uint64_t long_life = std::chrono::seconds(10) / sweep_interval;
    by_due_.erase({std::exchange(known.due, 0), known.memory.base});
    if (known.registrations > 0 || known.memory.is_ours) {
        return;
    }
    const bool could_hide_a_free = known.is_watched && !known.has_free_callback;
    known.due = known.last_named + 1 + (could_hide_a_free ? short_life : long_life);
    by_due_.emplace(known.due, known.memory.base);
    if (!std::exchange(is_sweep_requested_, true)) {
        request_sweep_();
    }
}

// Drops what overlaps the range, and records `successor` if there is one.
void memory_map::replace(uintptr_t start, uintptr_t end, const allocation* successor)
{
    if (successor != nullptr && before_recording != nullptr) {
        before_recording(successor->base, successor->size);
    }
    std::vector<allocation> erased;
    {
        const std::lock_guard updating(update_mutex_);
        auto next = entries_.upper_bound(start);
        if (next != entries_.begin() && std::prev(next)->second.memory.end() > start) {
            --next;
        }
        while (next != entries_.end() && next->first < end) {
            if (successor != nullptr && !successor->is_ours &&
                next->second.memory.stamp == successor->stamp) {
                return; // another thread was here first
            }
            stats_.count(event::frees_noticed);
            erase(next++, erased);
        }
        if (successor != nullptr) {
            const std::unique_lock lock(mutex_);
            entry& added = entries_[start];
            added.memory = *successor;
            added.last_named = now_;
            schedule(added);
            is_empty_ = false;
            ++generation;
        }
    }
    tell_listeners(erased);
}

// Needs update_mutex_.
void memory_map::erase(entry_map::iterator dropped, std::vector<allocation>& erased)
{
    const allocation& memory = erased.emplace_back(dropped->second.memory);
    // Before a successor shows, so that no thread finds the old registration for it.
    ucm_vm_munmap(reinterpret_cast<void*>(memory.base), memory.size);
    const std::unique_lock lock(mutex_);
    by_due_.erase({dropped->second.due, memory.base});
    entries_.erase(dropped);
    is_empty_ = entries_.empty();
    ++generation;
}

void memory_map::tell_listeners(const std::vector<allocation>& erased)
{
    const std::shared_lock lock(listeners_mutex_);
    for (const allocation& memory : erased) {
        for (free_listener* listener : listeners_) {
            listener->on_free(memory);
        }
    }
}

void memory_map::add_listener(free_listener& listener)
{
    const std::unique_lock lock(listeners_mutex_);
    listeners_.push_back(&listener);
}

void memory_map::remove_listener(free_listener& listener)
{
    const std::unique_lock lock(listeners_mutex_);
    std::erase(listeners_, &listener);
}

void memory_map::sweep()
{
    std::vector<allocation> erased;
    {
        const std::lock_guard updating(update_mutex_);
        std::unique_lock lock(mutex_);
        ++now_;
        ++generation; // so that each thread's next use of an allocation counts as naming it
        while (!by_due_.empty() && by_due_.begin()->first <= now_) {
            const auto oldest = entries_.find(by_due_.begin()->second);
            schedule(oldest->second);
            if (oldest->second.due <= now_) {
                lock.unlock();
                erase(oldest, erased);
                lock.lock();
            }
        }
        is_sweep_requested_ = !by_due_.empty();
        if (is_sweep_requested_) {
            request_sweep_();
        }
    }
    tell_listeners(erased);
}

} // namespace ucxze
