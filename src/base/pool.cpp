#include "base/pool.h"

#include <numa.h>
#include <numaif.h>

#include <algorithm>
#include <climits>

namespace ucxze
{
namespace
{

constexpr size_t page_size = 4096;

// Makes this thread's new pages come from one node while it lasts.
class preferred_numa_node
{
public:
    explicit preferred_numa_node(int numa_node)
        : is_set_(numa_node >= 0 && get_mempolicy(&mode_, nodes_, node_bits, nullptr, 0) == 0)
    {
        if (is_set_) {
            numa_set_preferred(numa_node);
        }
    }
    preferred_numa_node(const preferred_numa_node&) = delete;
    preferred_numa_node& operator=(const preferred_numa_node&) = delete;
    ~preferred_numa_node()
    {
        if (is_set_) {
            set_mempolicy(mode_, nodes_, node_bits);
        }
    }

private:
    static constexpr size_t node_bits = 1024;
    int mode_ = 0;
    unsigned long nodes_[node_bits / (CHAR_BIT * sizeof(unsigned long))]{};
    const bool is_set_;
};

memory_owner allocate(memory_kind kind, const device& gpu, size_t size, const void* extension,
                      size_t alignment = page_size)
{
    const ze_relaxed_allocation_limits_exp_desc_t any_size{
        ZE_STRUCTURE_TYPE_RELAXED_ALLOCATION_LIMITS_EXP_DESC, extension,
        ZE_RELAXED_ALLOCATION_LIMITS_EXP_FLAG_MAX_SIZE};
    // Drivers refuse about 4 GiB and up unless asked not to.
    extension = size > INT32_MAX ? &any_size : extension;
    const ze_device_mem_alloc_desc_t on_device{ZE_STRUCTURE_TYPE_DEVICE_MEM_ALLOC_DESC, extension,
                                               0, 0};
    const ze_host_mem_alloc_desc_t on_host{ZE_STRUCTURE_TYPE_HOST_MEM_ALLOC_DESC,
                                           kind == memory_kind::pinned ? extension : nullptr, 0};
    ze_context_handle_t context = gpu.home->context.get();
    void* address = nullptr;
    if (kind == memory_kind::device) {
        ZE_CHECK(zeMemAllocDevice, context, &on_device, size, alignment, gpu.handle, &address);
    } else if (kind == memory_kind::shared) {
        ZE_CHECK(zeMemAllocShared, context, &on_device, &on_host, size, alignment, gpu.handle,
                 &address);
    } else {
        const preferred_numa_node placement(gpu.numa_node);
        ZE_CHECK(zeMemAllocHost, context, &on_host, size, alignment, &address);
        // The driver may leave the pages to their first touch.
        for (size_t offset = 0; gpu.numa_node >= 0 && offset < size; offset += page_size) {
            static_cast<volatile char*>(address)[offset] = 0;
        }
    }
    return {context, address, object_kind::memory};
}

} // namespace

memory_owner allocate_memory(memory_kind kind, const device& gpu, size_t size)
{
    return allocate(kind, gpu, size, nullptr);
}

memory_owner allocate_for_export(const device& gpu, size_t size)
{
    const ze_external_memory_export_desc_t as_dmabuf{ZE_STRUCTURE_TYPE_EXTERNAL_MEMORY_EXPORT_DESC,
                                                     nullptr, ZE_EXTERNAL_MEMORY_TYPE_FLAG_DMA_BUF};
    return allocate(memory_kind::device, gpu, size, &as_dmabuf);
}

memory_owner allocate_unpooled(const device& gpu, size_t size)
{
    constexpr size_t above_a_pools_alignment = 4 << 20;
    return allocate(memory_kind::device, gpu, size, nullptr,
                    gpu.may_compress ? above_a_pools_alignment : page_size); // older GPUs have none
}

block& block::operator=(block&& other) noexcept
{
    std::swap(address_, other.address_);
    std::swap(lender_, other.lender_);
    std::swap(size_class_, other.size_class_);
    std::swap(alone_, other.alone_);
    return *this;
}

block::~block()
{
    if (lender_ != nullptr) {
        const std::lock_guard lock(lender_->mutex_);
        lender_->spare_[size_class_].push_back(address_);
    }
}

bool pool::grow(size_t size_class)
{
    constexpr size_t largest_slab = 2 << 20;
    const size_t block_size = block_sizes[size_class];
    const size_t slab_size = std::min(64 * block_size, largest_slab);
    if (!manager_.reserve(slab_size)) {
        return false;
    }
    try {
        slabs_.push_back(allocate_memory(kind_, gpu_, slab_size));
    } catch (const driver_error&) {
        manager_.room_ += slab_size;
        return false;
    }
    for (size_t offset = 0; offset < slab_size; offset += block_size) {
        spare_[size_class].push_back(slabs_.back().get() + offset);
    }
    return true;
}

block pool::acquire(size_t size)
{
    const size_t size_class = std::ranges::lower_bound(block_sizes, size) - block_sizes.begin();
    if (size_class < block_sizes.size()) {
        const std::lock_guard lock(mutex_);
        if (!spare_[size_class].empty() || grow(size_class)) {
            block taken;
            taken.address_ = spare_[size_class].back();
            taken.lender_ = this;
            taken.size_class_ = size_class;
            spare_[size_class].pop_back();
            return taken;
        }
    }
    return block(allocate_memory(kind_, gpu_, size));
}

bool pool_manager::reserve(size_t bytes)
{
    size_t room = room_;
    while (room >= bytes && !room_.compare_exchange_weak(room, room - bytes)) {
    }
    return room >= bytes;
}

pool& pool_manager::pool_for(memory_kind kind, const device& gpu)
{
    const key wanted{kind, kind == memory_kind::pinned ? gpu.home->index : gpu.index,
                     gpu.numa_node};
    const std::lock_guard lock(mutex_);
    return pools_.try_emplace(wanted, *this, kind, gpu).first->second;
}

} // namespace ucxze
