#include "base/memory_map.h"

#include "base/hash.h"

#include <ucm/api/ucm.h>

#include <algorithm>

namespace ucxze
{
namespace
{

// Advances with every change of any map, and so empties each thread's copies.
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

// Up to `count` keys that follow the cursor, which moves on and wraps.
template <typename Container, typename Key>
void take_next(const Container& items, Key key, uintptr_t& cursor, size_t count,
               std::vector<uintptr_t>& out)
{
    auto next = items.upper_bound(cursor);
    for (count = std::min(count, items.size()); count > 0; --count, ++next) {
        next = next == items.end() ? items.begin() : next;
        cursor = key(*next);
        out.push_back(cursor);
    }
}

} // namespace

memory_map::memory_map(const node& gpus, counters& stats, std::function<void()> on_use)
    : gpus_(gpus), stats_(stats), on_use_(std::move(on_use))
{
    ++generation;
}

struct memory_map::identity {
    const driver* home = nullptr; // null if no driver knows the address
    memory_kind kind = memory_kind::pageable;
    uint64_t id = 0;
    ze_device_handle_t handle = nullptr;
};

// False if a driver would not say.
inline bool memory_map::ask_identity(uintptr_t address, identity& found) const
{
    bool every_driver_answered = true;
    for (const driver& home : gpus_.drivers()) {
        ze_memory_allocation_properties_t properties{};
        properties.stype = ZE_STRUCTURE_TYPE_MEMORY_ALLOCATION_PROPERTIES;
        const driver_result result =
            ZE_PERSIST(zeMemGetAllocProperties, home.context.get(),
                       reinterpret_cast<void*>(address), &properties, &found.handle);
        if (result.failed()) {
            report_unanswered(stats_, result);
            every_driver_answered = false;
        } else if (properties.type != ZE_MEMORY_TYPE_UNKNOWN) {
            found.home = &home;
            found.kind = kind_of(properties.type);
            found.id = properties.id;
            return true;
        }
    }
    return every_driver_answered;
}

allocation memory_map::ask_range(const identity& found, uintptr_t address, size_t bytes) const
{
    // Driver 22.43 gives every IPC import this id, so one cannot be told from the next.
    constexpr uint32_t anonymous_id = UINT32_MAX;
    allocation memory = pageable(address, bytes);
    if (found.home == nullptr) {
        return memory;
    }
    memory.id = found.id;
    memory.where = {.kind = found.kind, .home = found.home};
    if (found.kind != memory_kind::pinned) {
        // Shared memory need not belong to a device.
        const device* owner = gpus_.find(found.handle);
        memory.where.owner = owner != nullptr
                                 ? owner
                                 : &*std::ranges::find(gpus_.devices(), found.home, &device::home);
    }
    void* base = nullptr;
    size_t size = 0;
    // A freed pool chunk still has its pool's properties, but no range.
    if (!ZE_PERSIST(zeMemGetAddressRange, found.home->context.get(),
                    reinterpret_cast<void*>(address), &base, &size)
             .failed()) {
        memory.base = reinterpret_cast<uintptr_t>(base);
        memory.size = size;
        memory.stamp = mix(mix(mix(found.home->index, found.id), memory.base), size) | 1;
        memory.shareable = found.kind == memory_kind::device && !memory.where.owner->spans_tiles &&
                           static_cast<uint32_t>(found.id) != anonymous_id;
    }
    return memory;
}

std::optional<allocation> memory_map::find(uintptr_t address) const
{
    const std::shared_lock lock(mutex_);
    const auto next = entries_.upper_bound(address);
    if (next == entries_.begin() || !std::prev(next)->second.contains(address)) {
        return std::nullopt;
    }
    return std::prev(next)->second;
}

allocation memory_map::verify(uintptr_t address, size_t bytes, bounds wanted)
{
    if (host_.contain(address)) {
        return pageable(address, bytes);
    }
    identity found;
    if (!ask_identity(address, found)) {
        return find(address).value_or(pageable(address, bytes));
    }
    const allocation* cached = latest.find(address, generation.load(std::memory_order_acquire));
    const bool looks_the_same = cached != nullptr && cached->id == found.id &&
                                cached->where.home == found.home &&
                                cached->where.kind == found.kind;
    if (looks_the_same && found.kind == memory_kind::pageable) {
        return pageable(address, bytes);
    }
    if (looks_the_same && wanted == bounds::loose && found.kind != memory_kind::device &&
        cached->contains(address, bytes)) {
        return *cached;
    }
    const allocation current = ask_range(found, address, bytes);
    return looks_the_same && cached->stamp == current.stamp ? *cached : reconcile(current, address);
}

// Brings the map, and this thread's copy of it, in line with what the driver has just said.
[[gnu::noinline]] allocation memory_map::reconcile(const allocation& current, uintptr_t address)
{
    const uint64_t now = generation.load(std::memory_order_acquire);
    const allocation known = is_empty_.load(std::memory_order_relaxed)
                                 ? allocation{}
                                 : find(address).value_or(allocation{});
    if (known.stamp != current.stamp) {
        replace(current);
    } else if (current.stamp != 0) {
        latest.store(address, known, now);
    } else if (current.where.kind == memory_kind::pageable) {
        // Only this address is known: the length is the caller's word.
        latest.store(address, pageable(address, 1), now);
    }
    return current;
}

const allocation* memory_map::recall(uintptr_t address) const
{
    static constexpr allocation any_pageable{.size = SIZE_MAX, .where = {}};
    if (host_.contain(address)) {
        return &any_pageable;
    }
    const uint64_t now = generation.load(std::memory_order_acquire);
    if (const allocation* cached = latest.find(address, now)) {
        return cached;
    }
    const std::optional<allocation> known = find(address);
    return known ? &latest.store(address, *known, now) : nullptr;
}

void memory_map::count_registration(const allocation& memory, int change)
{
    const std::lock_guard updating(update_mutex_);
    const std::unique_lock lock(mutex_);
    const auto found = entries_.find(memory.base);
    if (found == entries_.end() || found->second.stamp != memory.stamp) {
        return;
    }
    unsigned& count = found->second.registrations;
    const bool was_registered = count > 0;
    count = was_registered || change > 0 ? count + change : 0;
    if (was_registered != (count > 0)) {
        ++generation;
    }
}

// UCP calls this for every buffer of every message, host buffers too.
[[gnu::flatten]] allocation memory_map::verify_span(uintptr_t address, size_t bytes, bounds wanted)
{
    allocation span = verify(address, bytes, wanted);
    while (span.stamp != 0 && bytes > span.end() - address) {
        const allocation next = verify(span.end());
        if (next.stamp == 0 || next.where.kind != span.where.kind) {
            break;
        }
        span.size = next.end() - span.base;
        span.shareable = false;
    }
    return span;
}

// Drops what overlaps `current`, and records it if it is an allocation. Given `only_stamp`, does
// nothing unless that is what it would drop.
void memory_map::replace(const allocation& current, uint64_t only_stamp)
{
    const uintptr_t end = current.stamp != 0 ? current.end() : current.base + 1;
    if (current.stamp != 0 && before_recording != nullptr) {
        before_recording(current.base, current.size);
    }
    std::vector<allocation> freed;
    {
        const std::lock_guard updating(update_mutex_);
        auto first = entries_.upper_bound(current.base);
        if (first != entries_.begin() && std::prev(first)->second.end() > current.base) {
            --first;
        }
        const auto last = entries_.lower_bound(end);
        for (auto old = first; old != last; ++old) {
            if (old->second.stamp == current.stamp ||
                (only_stamp != 0 && old->second.stamp != only_stamp)) {
                return; // another thread was here first
            }
            freed.push_back(old->second);
            // Before the new allocation shows, so that no thread finds the old registration for it.
            ucm_vm_munmap(reinterpret_cast<void*>(old->first), old->second.size);
        }
        const std::unique_lock lock(mutex_);
        entries_.erase(first, last);
        for (const allocation& old : freed) {
            watched_.erase(old.base);
        }
        if (current.stamp != 0) {
            entries_.emplace(current.base, current);
            ++added_since_sweep_;
        }
        if (is_empty_.exchange(entries_.empty())) {
            on_use_();
        }
        ++generation;
    }
    const std::shared_lock lock(listeners_mutex_);
    for (const allocation& old : freed) {
        stats_.count(event::frees_noticed);
        for (free_listener* listener : listeners_) {
            listener->on_free(old);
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

bool memory_map::watch(const allocation& held)
{
    constexpr size_t recent_count = 4;
    const std::unique_lock lock(mutex_);
    const auto found = entries_.find(held.base);
    if (found == entries_.end() || found->second.stamp != held.stamp) {
        return false;
    }
    if (watched_.insert(held.base).second) {
        recently_watched_.push_back(held.base);
        if (recently_watched_.size() > recent_count) {
            recently_watched_.pop_front();
        }
    }
    return true;
}

void memory_map::recheck(const std::vector<uintptr_t>& bases)
{
    for (const uintptr_t base : bases) {
        const std::optional<allocation> known = find(base);
        identity found;
        if (known && ask_identity(base, found) && ask_range(found, base, 1).stamp != known->stamp) {
            // Only this one: a message may have recorded its successor since we asked.
            replace(pageable(base, 1), known->stamp);
        }
    }
}

void memory_map::check_recent()
{
    constexpr size_t older_count = 8;
    std::vector<uintptr_t> bases;
    {
        const std::unique_lock lock(mutex_);
        bases.assign(recently_watched_.begin(), recently_watched_.end());
        take_next(watched_, std::identity{}, watch_cursor_, older_count, bases);
    }
    recheck(bases);
}

void memory_map::sweep()
{
    constexpr size_t least_checks = 1024;
    constexpr size_t most_watched_checks = 32768;
    std::vector<uintptr_t> bases;
    {
        const std::unique_lock lock(mutex_);
        take_next(watched_, std::identity{}, watch_cursor_, most_watched_checks, bases);
        // Faster than entries arrive, so that those of freed memory cannot pile up.
        take_next(
            entries_, [](const auto& entry) { return entry.first; }, sweep_cursor_,
            least_checks + 2 * std::exchange(added_since_sweep_, 0), bases);
    }
    recheck(bases);
}

} // namespace ucxze
