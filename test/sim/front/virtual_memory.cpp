// Virtual memory: device memory mapped at ordinary addresses, where the CPU faults.
#include "memory.h"
#include "tables.h"

#include <sys/mman.h>

namespace zesim
{
namespace
{

constexpr size_t large_page = 2 * mib;

struct physical_memory : object<physical_memory, ze_physical_mem_handle_t> {
    device* home = nullptr;
    std::shared_ptr<storage> memory;
};

std::map<uintptr_t, chunk>& reservations()
{
    static auto& instance = *new std::map<uintptr_t, chunk>;
    return instance;
}

void require_pages(size_t size)
{
    require(size != 0 && size % device_page == 0, ZE_RESULT_ERROR_UNSUPPORTED_SIZE);
}

bool any_mapped(const context& owner, const void* pointer, size_t size)
{
    for (size_t offset = 0; offset < size; offset += device_page) {
        if (memory().find(owner, static_cast<const std::byte*>(pointer) + offset) != nullptr) {
            return true;
        }
    }
    return false;
}

void create_physical(ze_context_handle_t owner, ze_device_handle_t where,
                     ze_physical_mem_desc_t* description, ze_physical_mem_handle_t* handle)
{
    context::of(owner);
    given(handle);
    require_pages(given(description).size);
    const std::lock_guard lock(memory().mutex);
    auto made = std::make_unique<physical_memory>();
    made->home = &device::of(where);
    made->memory = memory().make_storage(made->home->place, description->size);
    *handle = made.release()->handle();
}

void destroy_physical(ze_context_handle_t, ze_physical_mem_handle_t handle)
{
    const std::lock_guard lock(memory().mutex);
    const physical_memory& doomed = physical_memory::of(handle);
    enforce(doomed.memory.use_count() == 1, "the memory is still mapped",
            ZE_RESULT_ERROR_HANDLE_OBJECT_IN_USE);
    delete &doomed;
}

void query_page_size(ze_context_handle_t, ze_device_handle_t, size_t size, size_t* page)
{
    given(page) = size >= large_page ? large_page : device_page;
}

void reserve(ze_context_handle_t owner, const void* /*wish*/, size_t size, void** pointer)
{
    context::of(owner);
    given(pointer);
    require_pages(size);
    *pointer = map_pages(size, large_page, PROT_NONE);
    const std::lock_guard lock(memory().mutex);
    reservations()[reinterpret_cast<uintptr_t>(*pointer)].size = size;
}

void release(ze_context_handle_t owner, const void* pointer, size_t size)
{
    const std::lock_guard lock(memory().mutex);
    const auto found = reservations().find(reinterpret_cast<uintptr_t>(pointer));
    require(found != reservations().end() && found->second.size == size);
    enforce(!any_mapped(context::of(owner), pointer, size), "the range is still mapped",
            ZE_RESULT_ERROR_HANDLE_OBJECT_IN_USE);
    reservations().erase(found);
    munmap(const_cast<void*>(pointer), size);
}

void map(ze_context_handle_t owner_handle, const void* pointer, size_t size,
         ze_physical_mem_handle_t handle, size_t offset, ze_memory_access_attribute_t)
{
    const context& owner = context::of(owner_handle);
    const physical_memory& physical = physical_memory::of(handle);
    const auto address = reinterpret_cast<uintptr_t>(pointer);
    require_pages(size);
    require((address | offset) % device_page == 0, ZE_RESULT_ERROR_UNSUPPORTED_ALIGNMENT);
    const std::lock_guard lock(memory().mutex);
    const auto* reserved = find_range(reservations(), address);
    require(reserved != nullptr && size <= reserved->first + reserved->second.size - address &&
            offset + size <= physical.memory->size && !any_mapped(owner, pointer, size));
    block& mapping = memory().add(owner, physical.home, block::origin::mapping, address, size);
    mapping.memory = physical.memory;
    mapping.memory_offset = offset;
}

void unmap(ze_context_handle_t owner, const void* pointer, size_t size)
{
    const std::lock_guard lock(memory().mutex);
    std::vector<block*> mappings;
    for (size_t offset = 0; offset < size; offset += mappings.back()->size) {
        const auto* address = static_cast<const std::byte*>(pointer) + offset;
        block& mapping = memory().live_block(context::of(owner), address);
        require(mapping.kind == block::origin::mapping && mapping.size <= size - offset &&
                mapping.base == reinterpret_cast<uintptr_t>(address));
        enforce_unused(mapping.chunks.begin()->second.users, "the memory is in use by a command");
        mappings.push_back(&mapping);
    }
    for (block* mapping : mappings) {
        memory().remove(*mapping);
    }
}

/// Access rights are accepted and not enforced.
void set_access(ze_context_handle_t owner, const void* pointer, size_t,
                ze_memory_access_attribute_t)
{
    const std::shared_lock lock(memory().mutex);
    memory().live_block(context::of(owner), pointer);
}

void get_access(ze_context_handle_t, const void* pointer, size_t size,
                ze_memory_access_attribute_t* access, size_t* reserved_size)
{
    const auto address = reinterpret_cast<uintptr_t>(pointer);
    const std::shared_lock lock(memory().mutex);
    const auto* reserved = find_range(reservations(), address);
    require(reserved != nullptr && size <= reserved->first + reserved->second.size - address);
    given(access) = ZE_MEMORY_ACCESS_ATTRIBUTE_READWRITE;
    given(reserved_size) = reserved->second.size;
}

} // namespace

void fill(ze_physical_mem_dditable_t& table, ze_api_version_t)
{
    table.pfnCreate = entry<create_physical>("zePhysicalMemCreate");
    table.pfnDestroy = entry<destroy_physical>("zePhysicalMemDestroy");
}

void fill(ze_virtual_mem_dditable_t& table, ze_api_version_t)
{
    table.pfnQueryPageSize = entry<query_page_size>("zeVirtualMemQueryPageSize");
    table.pfnReserve = entry<reserve>("zeVirtualMemReserve");
    table.pfnFree = entry<release>("zeVirtualMemFree");
    table.pfnMap = entry<map>("zeVirtualMemMap");
    table.pfnUnmap = entry<unmap>("zeVirtualMemUnmap");
    table.pfnSetAccessAttribute = entry<set_access>("zeVirtualMemSetAccessAttribute");
    table.pfnGetAccessAttribute = entry<get_access>("zeVirtualMemGetAccessAttribute");
}

} // namespace zesim
