#include "ipc/import_cache.h"

#include "base/util/hash.h"
#include "base/util/log.h"

namespace ucxze::ipc
{

uint64_t digest_of(std::span<const lease_use> uses)
{
    uint64_t digest = 0;
    for (const lease_use& each : uses) {
        digest = mix(digest, each.buffer_id);
    }
    return digest;
}

bool import_cache::use_at(const packed_key& key, uintptr_t address, lease_uses& uses)
{
    const auto next = by_base_.upper_bound({key.process_id, address});
    if (next == by_base_.begin()) {
        return false;
    }
    entry& cached = *std::prev(next)->second;
    // A key from before an invalidation has to show its token again.
    if (cached.process_id != key.process_id || address >= cached.held->end() ||
        cached.held->epoch > key.epoch || cached.held->is_cut_off()) {
        return false;
    }
    uses.emplace_back(cached.held);
    if (cached.keys++ == 0) {
        busy_.splice(busy_.end(), idle_, cached.age);
    }
    return true;
}

lease_uses import_cache::use_all(const packed_key& key)
{
    lease_uses uses;
    uintptr_t next = key.start;
    while (next - key.start < key.length && use_at(key, next, uses)) {
        next = uses.back().end;
    }
    if (next - key.start < key.length || digest_of(uses) != key.digest) {
        release(std::exchange(uses, {}));
    }
    return uses;
}

void import_cache::release(const lease_uses& uses)
{
    for (const lease_use& ended : uses) {
        const auto found = entries_.find(ended.id);
        if (found == entries_.end()) {
            continue;
        }
        entry& cached = found->second;
        ucs_assert(cached.keys > 0);
        if (--cached.keys == 0) {
            idle_.splice(idle_.end(), busy_, cached.age);
            if (cached.is_unwanted) {
                remove(cached);
            }
        }
    }
    trim();
}

void import_cache::insert(uint64_t process_id, std::shared_ptr<lease> granted)
{
    // What it overlaps is stale, or a second lease on the same memory, which its keys may keep.
    const auto above = by_base_.lower_bound({process_id, granted->end()});
    while (above != by_base_.begin()) {
        entry& old = *std::prev(above)->second;
        if (old.process_id != process_id || old.held->end() <= granted->base) {
            break;
        }
        by_base_.erase(std::prev(above));
        withdraw(process_id, old.held->id, false);
    }
    entry& added = entries_[granted->id];
    added.process_id = process_id;
    added.keys = 1;
    added.age = busy_.insert(busy_.end(), &added);
    by_base_[{process_id, granted->base}] = &added;
    cached_bytes_ += granted->size;
    added.held = std::move(granted);
    trim();
}

void import_cache::withdraw(uint64_t process_id, uint64_t lease_id, bool at_once)
{
    const auto found = entries_.find(lease_id);
    if (found == entries_.end() || found->second.process_id != process_id) {
        return;
    }
    found->second.is_unwanted = true;
    if (at_once || found->second.keys == 0) {
        remove(found->second);
    }
}

void import_cache::remove_all(uint64_t process_id)
{
    for (auto next = entries_.begin(); next != entries_.end();) {
        if (entry& cached = (next++)->second; cached.process_id == process_id) {
            remove(cached);
        }
    }
}

void import_cache::remove(entry& cached)
{
    if (const auto indexed = by_base_.find({cached.process_id, cached.held->base});
        indexed != by_base_.end() && indexed->second == &cached) {
        by_base_.erase(indexed);
    }
    (cached.keys == 0 ? idle_ : busy_).erase(cached.age);
    cached_bytes_ -= cached.held->size;
    cached.held->is_revoked = true;
    const uint64_t id = cached.held->id;
    entries_.erase(id);
}

void import_cache::trim()
{
    while (!idle_.empty() && limits_.exceeded_by(entries_.size(), cached_bytes_)) {
        stats_.count(counter_id::import_evictions);
        remove(*idle_.front());
    }
}

} // namespace ucxze::ipc
