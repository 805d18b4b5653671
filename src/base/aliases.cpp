#include "base/aliases.h"

namespace ucxze
{

aliases::aliases(memory_map& memory, dmabufs& buffers, counters& stats)
    : memory_(memory), buffers_(buffers), stats_(stats)
{
    memory_.add_listener(*this);
}

aliases::~aliases()
{
    memory_.remove_listener(*this);
}

alias aliases::make(const allocation& source, const device* gpu)
{
    try {
        const dmabuf buffer = buffers_.export_allocation(source);
        if (buffer.is_compressed) {
            throw error(UCS_ERR_UNSUPPORTED, "the driver compresses it");
        }
        return {buffers_.open(buffer, gpu), buffer.offset};
    } catch (const error& failure) {
        if (gpu == nullptr) {
            stats_.fall_back(event::fallback_cpu_map, cpu_map_fallback("a buffer", failure.what()));
        } else {
            stats_.fall_back(event::fallback_peer,
                             format("ucx-ze: a buffer on %s is staged through the host for %s: %s; "
                                    "ucx_ze_info --check tests the pair",
                                    source.where.owner->label().c_str(), gpu->label().c_str(),
                                    failure.what()));
        }
        return {};
    }
}

alias aliases::find_or_make(const allocation& source, const device* gpu)
{
    // Each CPU mapping is an area of the process, of which Linux allows 65,530.
    constexpr size_t most_allocations = 16384;
    std::unique_lock lock(mutex_);
    if (const auto known = by_stamp_.find(source.stamp); known != by_stamp_.end()) {
        for (const auto& [user, made] : known->second.by_user) {
            if (user == gpu) {
                return made;
            }
        }
    }
    lock.unlock();
    alias made = make(source, gpu);

    lock.lock();
    if (!memory_.is_recorded(source)) {
        return made;
    }
    const auto [known, is_new] = by_stamp_.try_emplace(source.stamp);
    if (is_new) {
        known->second.age = oldest_first_.insert(oldest_first_.end(), source.stamp);
    }
    known->second.by_user.emplace_back(gpu, made);
    if (by_stamp_.size() > most_allocations) {
        by_stamp_.erase(oldest_first_.front());
        oldest_first_.pop_front();
    }
    return made;
}

void aliases::on_free(const allocation& freed)
{
    const std::lock_guard lock(mutex_);
    if (const auto known = by_stamp_.find(freed.stamp); known != by_stamp_.end()) {
        oldest_first_.erase(known->second.age);
        by_stamp_.erase(known);
    }
}

alias alias_cache::find(const allocation& source, const device* gpu)
{
    slot& cached = slots_[(source.stamp >> 1) % slots_.size()];
    if (cached.stamp == source.stamp && cached.gpu == gpu) {
        if (alias found{cached.object.lock(), cached.offset}) {
            return found;
        }
    }
    alias found = all_.find_or_make(source, gpu);
    cached = {source.stamp, gpu, found.object, found.offset};
    return found;
}

} // namespace ucxze
