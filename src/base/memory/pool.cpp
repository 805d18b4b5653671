#include "base/memory/pool.h"

#include <algorithm>

namespace ucxze
{

block& block::operator=(block&& other) noexcept
{
    std::swap(address_, other.address_);
    std::swap(lender_, other.lender_);
    std::swap(alone_, other.alone_);
    return *this;
}

block::~block()
{
    if (lender_ != nullptr) {
        lender_->owner.give_back(*lender_, address_);
    }
}

block pool::acquire(size_t size)
{
    const size_t size_class = std::ranges::lower_bound(block_sizes, size) - block_sizes.begin();
    if (size_class < block_sizes.size()) {
        block taken = take_spare(size_class);
        if (taken.get() == nullptr) {
            grow(size_class);
            taken = take_spare(size_class);
        }
        if (taken.get() != nullptr) {
            return taken;
        }
    }
    return block(allocate_memory(kind_, gpu_, size));
}

block pool::take_spare(size_t size_class)
{
    const std::lock_guard lock(mutex_);
    if (spare_[size_class].empty()) {
        return {};
    }
    const auto [lender, address] = spare_[size_class].back();
    spare_[size_class].pop_back();
    ++lender->blocks_out;
    return {*lender, address};
}

void pool::give_back(slab& lender, std::byte* address)
{
    const std::lock_guard lock(mutex_);
    --lender.blocks_out;
    spare_[lender.size_class].emplace_back(&lender, address);
}

void pool::grow(size_t size_class)
{
    constexpr size_t largest_slab = 2 << 20;
    const size_t block_size = block_sizes[size_class];
    const size_t slab_size = std::min(64 * block_size, largest_slab);
    if (!manager_.reserve(slab_size)) {
        return;
    }
    memory_owner memory;
    try {
        memory = allocate_memory(kind_, gpu_, slab_size);
    } catch (const driver_error&) {
        manager_.room_ += slab_size;
        return; // a single block may still be had
    }
    const std::lock_guard lock(mutex_);
    slab& added = slabs_.emplace_back(slab{*this, size_class, slab_size, std::move(memory)});
    for (size_t offset = 0; offset < slab_size; offset += block_size) {
        spare_[size_class].emplace_back(&added, added.memory.get() + offset);
    }
}

bool pool::give_up_slab(std::list<slab>& unused)
{
    const std::lock_guard lock(mutex_);
    const auto idle = std::ranges::find(slabs_, 0U, &slab::blocks_out);
    if (idle == slabs_.end()) {
        return false;
    }
    std::erase_if(spare_[idle->size_class],
                  [&](const auto& spare) { return spare.first == &*idle; });
    unused.splice(unused.end(), slabs_, idle);
    return true;
}

bool pool_manager::reserve(size_t bytes)
{
    if (bytes > budget_) {
        return false;
    }
    std::list<slab> unused;
    const std::lock_guard lock(mutex_);
    for (auto& [place, other] : pools_) {
        while (room_ < bytes && other.give_up_slab(unused)) {
            room_ += unused.back().size;
        }
    }
    if (!unused.empty()) {
        releases_.post(
            [held = std::make_shared<std::list<slab>>(std::move(unused))] { held->clear(); });
    }
    if (room_ < bytes) {
        return false;
    }
    room_ -= bytes;
    return true;
}

pool& pool_manager::pool_for(memory_kind kind, const device& gpu)
{
    const key wanted{kind, kind == memory_kind::pinned ? gpu.driver->index : gpu.index,
                     gpu.numa_node};
    const std::lock_guard lock(mutex_);
    return pools_.try_emplace(wanted, *this, kind, gpu).first->second;
}

} // namespace ucxze
