#include "base/memory/local_mappings.h"

namespace ucxze
{

local_mappings::local_mappings(memtype_cache& memory, dmabuf_exports& exports,
                               dmabuf_imports& imports, counters& stats)
    : memory_(memory), exports_(exports), imports_(imports), stats_(stats)
{
    memory_.add_listener(*this);
}

local_mappings::~local_mappings()
{
    memory_.remove_listener(*this);
}

local_mapping local_mappings::make(const allocation& source, const device* gpu)
{
    try {
        const dmabuf buffer = exports_.export_allocation(source);
        if (buffer.is_compressed) {
            throw error(UCS_ERR_UNSUPPORTED, "the driver compresses it");
        }
        return {imports_.open(buffer, gpu), buffer.offset};
    } catch (const error& failure) {
        if (gpu == nullptr) {
            stats_.fall_back(counter_id::fallback_cpu_map,
                             cpu_map_fallback("a buffer", failure.what()));
        } else {
            stats_.fall_back(counter_id::fallback_peer,
                             format("ucx-ze: a buffer on %s is staged through the host for %s: %s; "
                                    "ucx_ze_info --check tests the pair",
                                    source.where.owner->label().c_str(), gpu->label().c_str(),
                                    failure.what()));
        }
        return {};
    }
}

local_mapping local_mappings::find_or_make(const allocation& source, const device* gpu)
{
    // Each CPU mapping is an area of the process, of which Linux allows 65,530.
    constexpr size_t most_allocations = 16384;
    std::unique_lock lock(mutex_);
    if (const auto known = by_buffer_id_.find(source.buffer_id); known != by_buffer_id_.end()) {
        if (const attempt& last = known->second.by_user[gpu]; last.made || !last.retries.is_due()) {
            return last.made;
        }
    }
    lock.unlock();
    local_mapping made = make(source, gpu);

    lock.lock();
    if (!memory_.is_recorded(source)) {
        return made;
    }
    const auto [known, is_new] = by_buffer_id_.try_emplace(source.buffer_id);
    if (is_new) {
        known->second.age = oldest_first_.insert(oldest_first_.end(), source.buffer_id);
    }
    attempt& last = known->second.by_user[gpu];
    last.made = made;
    if (!made) {
        last.retries.note_failure();
    }
    if (by_buffer_id_.size() > most_allocations) {
        by_buffer_id_.erase(oldest_first_.front());
        oldest_first_.pop_front();
    }
    return made;
}

void local_mappings::on_free(const allocation& freed)
{
    const std::lock_guard lock(mutex_);
    if (const auto known = by_buffer_id_.find(freed.buffer_id); known != by_buffer_id_.end()) {
        oldest_first_.erase(known->second.age);
        by_buffer_id_.erase(known);
    }
}

local_mapping mapping_cache::find(const allocation& source, const device* gpu)
{
    slot& cached = slots_[(source.buffer_id >> 1) % slots_.size()];
    if (cached.buffer_id == source.buffer_id && cached.gpu == gpu) {
        if (local_mapping found{cached.object.lock(), cached.offset}) {
            return found;
        }
    }
    local_mapping found = all_.find_or_make(source, gpu);
    cached = {source.buffer_id, gpu, found.object, found.offset};
    return found;
}

} // namespace ucxze
