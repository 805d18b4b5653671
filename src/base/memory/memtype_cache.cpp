#include "base/memory/memtype_cache.h"

#include "base/memory/pointer_query.h"
#include "base/memory/thread_cache.h"
#include "base/util/log.h"

#include <algorithm>
#include <cinttypes>

namespace ucxze
{
namespace
{

// Advances with every change and sweep of any cache, and so empties each thread's copies.
std::atomic<uint64_t> generation{1};

thread_local constinit thread_cache latest;

[[gnu::cold, gnu::noinline]] void report_unanswered(counters& stats, driver_result result)
{
    if (process_life::driver_usable()) {
        stats.fall_back(counter_id::fallback_detection,
                        "ucx-ze: a buffer is taken for what it last was, or for host memory: " +
                            result.text() + "; ucx_ze_info --check tests the driver");
    }
}

} // namespace

memtype_cache::memtype_cache(const node& gpus, counters& stats, std::function<void()> request_sweep)
    : gpus_(gpus), stats_(stats), request_sweep_(std::move(request_sweep)),
      free_callback_(gpus, std::bind_front(&memtype_cache::on_application_free, this))
{
    ++generation;
}

inline allocation memtype_cache::ask_driver(uintptr_t address, size_t bytes) const
{
    driver_result failure;
    const allocation answer = query_pointer(gpus_, address, bytes, failure);
    if (!failure.failed()) {
        return answer;
    }
    report_unanswered(stats_, failure);
    return answer.where.kind == memory_kind::pageable ? find(address).value_or(answer) : answer;
}

std::optional<allocation> memtype_cache::find(uintptr_t address) const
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

allocation memtype_cache::verify(uintptr_t address, size_t bytes)
{
    if (host_.contain(address)) {
        return allocation::pageable(address, bytes);
    }
    const allocation current = ask_driver(address, bytes);
    const allocation* cached = latest.find(address, generation.load(std::memory_order_acquire));
    if (cached == nullptr || cached->buffer_id != current.buffer_id) {
        return reconcile(current, address);
    }
    return current.buffer_id != 0 ? *cached : current;
}

// Brings the cache, and this thread's copy of it, in line with what the driver has just said.
[[gnu::noinline]] allocation memtype_cache::reconcile(allocation current, uintptr_t address)
{
    const uint64_t now = generation.load(std::memory_order_acquire);
    const allocation known = find(address).value_or(allocation{});
    if (known.buffer_id == current.buffer_id && current.buffer_id != 0) {
        return latest.store(address, known, now);
    }
    if (known.buffer_id == current.buffer_id) {
        // Only this address is known: the length is the caller's word.
        latest.store(address, allocation::pageable(address, 1), now);
    } else if (current.buffer_id == 0) {
        replace(address, address + 1, nullptr);
    } else {
        current.is_virtual = is_virtual_mapping(current);
        ucs_debug("ucx-ze: 0x%" PRIxPTR " is in %s%s memory: %zu bytes at 0x%" PRIxPTR, address,
                  current.is_virtual ? "virtual " : "", current.where.text().c_str(), current.size,
                  current.base);
        replace(current.base, current.end(), &current);
    }
    return current;
}

// This runs for every buffer of every message, host buffers too.
[[gnu::flatten]] allocation memtype_cache::verify_span(uintptr_t address, size_t bytes)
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

allocation memtype_cache::verify_whole(uintptr_t address, size_t bytes)
{
    const allocation memory = verify_span(address, bytes);
    if (!memory.contains(address, bytes)) {
        throw error(UCS_ERR_INVALID_ADDR,
                    format("%zu bytes at 0x%" PRIxPTR
                           " overrun the allocation of %zu bytes at 0x%" PRIxPTR,
                           bytes, address, memory.size, memory.base));
    }
    return memory;
}

allocation memtype_cache::adopt(const void* base)
{
    allocation made = ask_driver(reinterpret_cast<uintptr_t>(base), 1);
    made.is_ours = true;
    if (made.buffer_id != 0) {
        replace(made.base, made.end(), &made);
    }
    return made;
}

void memtype_cache::forget(uintptr_t base)
{
    replace(base, base + 1, nullptr);
}

void memtype_cache::on_application_free(uintptr_t base)
{
    forget(base);
    const std::shared_lock lock(listeners_mutex_);
    for (free_listener* listener : listeners_) {
        listener->await_release(base);
    }
}

void memtype_cache::set_hooks(host_hooks hooks)
{
    const std::lock_guard updating(update_mutex_);
    hooks_ = hooks;
    for (const auto& [base, known] : entries_) {
        hooks_.before_recording(base, known.memory.size);
    }
}

memtype_cache::entry* memtype_cache::entry_of(const allocation& memory)
{
    const auto found = entries_.find(memory.base);
    return found != entries_.end() && found->second.memory.buffer_id == memory.buffer_id
               ? &found->second
               : nullptr;
}

bool memtype_cache::is_recorded(const allocation& memory) const
{
    return find(memory.base).value_or(allocation{}).buffer_id == memory.buffer_id;
}

void memtype_cache::count_registration(const allocation& memory, int change)
{
    const std::unique_lock lock(mutex_);
    if (entry* known = entry_of(memory);
        known != nullptr && (change > 0 || known->registrations > 0)) {
        known->registrations += change;
        known->last_named = now_;
        schedule(*known);
    }
}

void memtype_cache::watch(const allocation& held, bool is_pooled)
{
    const std::unique_lock lock(mutex_);
    entry* known = entry_of(held);
    if (known == nullptr || held.is_ours || std::exchange(known->is_watched, true)) {
        return;
    }
    // A pool has one callback for all its chunks, and an unmapping calls none.
    known->has_free_callback = !is_pooled && !held.is_virtual && free_callback::request_for(held);
    schedule(*known);
}

void memtype_cache::schedule(entry& known)
{
    // The short life has peers let go of freed memory within a second. The long one covers a
    // deferred free, which skips the callback.
    constexpr uint64_t short_life = std::chrono::milliseconds(600) / sweep_interval;
    constexpr uint64_t long_life = std::chrono::seconds(10) / sweep_interval;
    unschedule(known);
    if (known.registrations > 0 || known.memory.is_ours) {
        return;
    }
    if (!known.is_watched) {
        known.serial = next_serial_++;
        unwatched_.emplace_hint(unwatched_.end(), known.serial, known.memory.base);
        return;
    }
    known.due = known.last_named + 1 + (known.has_free_callback ? long_life : short_life);
    by_due_.emplace(known.due, known.memory.base);
    if (!std::exchange(is_sweep_requested_, true)) {
        request_sweep_();
    }
}

void memtype_cache::unschedule(entry& known)
{
    by_due_.erase({std::exchange(known.due, 0), known.memory.base});
    unwatched_.erase(std::exchange(known.serial, 0));
}

// Drops what overlaps the range, and records `successor` if there is one.
void memtype_cache::replace(uintptr_t start, uintptr_t end, const allocation* successor)
{
    constexpr size_t most_unwatched = 1 << 17;
    std::vector<allocation> erased;
    {
        const std::lock_guard updating(update_mutex_);
        auto next = entries_.upper_bound(start);
        if (next != entries_.begin() && std::prev(next)->second.memory.end() > start) {
            --next;
        }
        while (next != entries_.end() && next->first < end) {
            if (successor != nullptr && !successor->is_ours &&
                next->second.memory.buffer_id == successor->buffer_id) {
                return; // another thread was here first
            }
            stats_.count(counter_id::frees_noticed);
            erase(next++, erased);
        }
        if (successor != nullptr) {
            if (hooks_.before_recording != nullptr) {
                hooks_.before_recording(successor->base, successor->size);
            }
            std::unique_lock lock(mutex_);
            entry& added = entries_[start];
            added.memory = *successor;
            added.last_named = now_;
            schedule(added);
            is_empty_ = false;
            ++generation;
            if (unwatched_.size() > most_unwatched) {
                const auto oldest = entries_.find(unwatched_.begin()->second);
                lock.unlock();
                erase(oldest, erased);
            }
        }
    }
    tell_listeners(erased);
}

// Needs update_mutex_.
void memtype_cache::erase(entry_map::iterator dropped, std::vector<allocation>& erased)
{
    const allocation& memory = erased.emplace_back(dropped->second.memory);
    // Before a successor shows, so that no thread finds the old registration for it.
    if (hooks_.on_dropping != nullptr) {
        hooks_.on_dropping(memory.base, memory.size);
    }
    ucs_debug("ucx-ze: the allocation at 0x%" PRIxPTR " is freed or idle", memory.base);
    const std::unique_lock lock(mutex_);
    unschedule(dropped->second);
    entries_.erase(dropped);
    is_empty_ = entries_.empty();
    ++generation;
}

void memtype_cache::tell_listeners(const std::vector<allocation>& erased)
{
    const std::shared_lock lock(listeners_mutex_);
    for (const allocation& memory : erased) {
        for (free_listener* listener : listeners_) {
            listener->on_free(memory);
        }
    }
}

void memtype_cache::add_listener(free_listener& listener)
{
    const std::unique_lock lock(listeners_mutex_);
    listeners_.push_back(&listener);
}

void memtype_cache::remove_listener(free_listener& listener)
{
    const std::unique_lock lock(listeners_mutex_);
    std::erase(listeners_, &listener);
}

void memtype_cache::sweep()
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
