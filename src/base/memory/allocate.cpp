#include "base/memory/allocate.h"

#include <numa.h>
#include <numaif.h>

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
    ze_context_handle_t context = gpu.driver->context.get();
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

} // namespace ucxze
