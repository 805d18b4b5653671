// The calls that allocate, free and describe memory.
#include "memory.h"
#include "tables.h"

#include <bit>
#include <chrono>
#include <thread>
#include <utility>

namespace zesim
{
namespace
{

constexpr auto address_not_found = static_cast<ze_result_t>(0x78000021);

void check_request(size_t size, size_t alignment, void** pointer)
{
    given(pointer);
    require(size != 0 && size < size_t{1} << 46, ZE_RESULT_ERROR_UNSUPPORTED_SIZE);
    require(alignment == 0 || std::has_single_bit(alignment),
            ZE_RESULT_ERROR_UNSUPPORTED_ALIGNMENT);
}

device& device_in(const context& owner, ze_device_handle_t handle)
{
    device& home = device::of(handle);
    enforce(home.owner == owner.owner, "the device belongs to another driver");
    return home;
}

void allocate_device(ze_context_handle_t handle, const ze_device_mem_alloc_desc_t* description,
                     size_t size, size_t alignment, ze_device_handle_t where, void** pointer)
{
    const context& owner = context::of(handle);
    device& home = device_in(owner, where);
    const void* chain = given(description).pNext;
    if (const auto* import = find_extension<ze_external_memory_import_fd_t>(
            chain, ZE_STRUCTURE_TYPE_EXTERNAL_MEMORY_IMPORT_FD)) {
        require(import->flags == ZE_EXTERNAL_MEMORY_TYPE_FLAG_DMA_BUF,
                ZE_RESULT_ERROR_UNSUPPORTED_ENUMERATION);
        void*& imported = given(pointer);
        imported = import_dma_buf(owner, home, import->fd, size);
        return;
    }
    check_request(size, alignment, pointer);
    require(size <= mode().capacity ||
                find_extension<void>(chain, ZE_STRUCTURE_TYPE_RELAXED_ALLOCATION_LIMITS_EXP_DESC) !=
                    nullptr,
            ZE_RESULT_ERROR_UNSUPPORTED_SIZE);
    // As on a B580, the hint to leave memory uncompressed is ignored.
    const bool for_export =
        find_extension<void>(chain, ZE_STRUCTURE_TYPE_EXTERNAL_MEMORY_EXPORT_DESC) != nullptr;
    const std::lock_guard lock(memory().mutex);
    *pointer = memory().allocate_device(
        owner, home, {size, alignment, !for_export, mode().compressed && !for_export});
}

void allocate_host(ze_context_handle_t handle, const ze_host_mem_alloc_desc_t* description,
                   size_t size, size_t alignment, void** pointer)
{
    given(description);
    check_request(size, alignment, pointer);
    const std::lock_guard lock(memory().mutex);
    *pointer =
        memory().allocate_host(context::of(handle), nullptr, ZE_MEMORY_TYPE_HOST, size, alignment);
}

void allocate_shared(ze_context_handle_t handle, const ze_device_mem_alloc_desc_t* on_device,
                     const ze_host_mem_alloc_desc_t* on_host, size_t size, size_t alignment,
                     ze_device_handle_t where, void** pointer)
{
    given(on_device);
    given(on_host);
    check_request(size, alignment, pointer);
    const context& owner = context::of(handle);
    device* home = where != nullptr ? &device_in(owner, where) : nullptr;
    const std::lock_guard lock(memory().mutex);
    *pointer = memory().allocate_host(owner, home, ZE_MEMORY_TYPE_SHARED, size, alignment);
}

void call_free_callback(const context& owner, const void* pointer)
{
    std::unique_lock lock(memory().mutex);
    block* whole = memory().find(owner, pointer);
    const free_callback wanted =
        whole != nullptr ? std::exchange(whole->on_free, {}) : free_callback{};
    lock.unlock();
    if (wanted.function != nullptr) {
        wanted.function(wanted.argument);
    }
}

void free_silently(ze_context_handle_t handle, void* pointer)
{
    require(pointer != nullptr, ZE_RESULT_ERROR_INVALID_NULL_POINTER);
    const std::lock_guard lock(memory().mutex);
    memory().free(context::of(handle), pointer);
}

void free_memory(ze_context_handle_t handle, void* pointer)
{
    call_free_callback(context::of(handle), pointer);
    free_silently(handle, pointer);
}

bool in_use(const context& owner, const void* pointer)
{
    const std::shared_lock lock(memory().mutex);
    block* whole = memory().find(owner, pointer);
    const auto* allocation = whole != nullptr
                                 ? find_range(whole->chunks, reinterpret_cast<uintptr_t>(pointer))
                                 : nullptr;
    return allocation != nullptr && allocation->second.users != 0;
}

/// Both policies wait. A deferred free skips the callback.
void free_by_policy(ze_context_handle_t handle, const ze_memory_free_ext_desc_t* description,
                    void* pointer)
{
    while (given(description).freePolicy != 0 && in_use(context::of(handle), pointer)) {
        std::this_thread::sleep_for(std::chrono::microseconds(100));
    }
    const bool is_deferred =
        description->freePolicy == ZE_DRIVER_MEMORY_FREE_POLICY_EXT_FLAG_DEFER_FREE;
    (is_deferred ? free_silently : free_memory)(handle, pointer);
}

/// Intel's driver drops its lock before it reads the record that it has found.
void read_record(block* found, std::shared_lock<table_lock>& lock)
{
    if (found != nullptr) {
        ++found->readers;
        lock.unlock();
        std::this_thread::sleep_for(std::chrono::microseconds(mode().query_us));
        --found->readers;
    }
}

void describe(const block* found, ze_memory_allocation_properties_t& properties,
              ze_device_handle_t* home)
{
    if (found == nullptr) {
        properties.type = ZE_MEMORY_TYPE_UNKNOWN;
        return;
    }
    properties.type = found->type;
    properties.id = found->id;
    properties.pageSize = found->memory ? device_page : host_page;
    if (home != nullptr) {
        *home = found->home != nullptr ? found->home->handle() : nullptr;
    }
}

void get_properties(ze_context_handle_t handle, const void* pointer,
                    ze_memory_allocation_properties_t* properties, ze_device_handle_t* home)
{
    const context& asker = context::of(handle);
    auto* exported = find_extension<ze_external_memory_export_fd_t>(
        given(properties).pNext, ZE_STRUCTURE_TYPE_EXTERNAL_MEMORY_EXPORT_FD);
    if (exported == nullptr) {
        std::shared_lock lock(memory().mutex);
        block* found = memory().find(asker, pointer);
        describe(found, *properties, home);
        read_record(found, lock);
        return;
    }
    const std::lock_guard lock(memory().mutex);
    block* found = memory().find(asker, pointer);
    describe(found, *properties, home);
    if (found != nullptr) {
        require(exported->flags == ZE_EXTERNAL_MEMORY_TYPE_FLAG_DMA_BUF,
                ZE_RESULT_ERROR_UNSUPPORTED_ENUMERATION);
        exported->fd = memory().export_fd(*found);
    }
}

ze_result_t get_range(ze_context_handle_t handle, const void* pointer, void** base, size_t* size)
{
    std::shared_lock lock(memory().mutex);
    block* found = memory().find(context::of(handle), pointer);
    std::pair<uintptr_t, size_t> range{};
    if (found != nullptr && found->kind != block::origin::pool) {
        range = {found->base, found->size};
    } else if (found != nullptr) {
        // A chunk answers for its padding too, with a range that ends before it.
        const auto address = reinterpret_cast<uintptr_t>(pointer);
        const auto above = found->chunks.upper_bound(address);
        if (above != found->chunks.begin()) {
            const auto& [start, part] = *std::prev(above);
            range = {start, address - start < round_up(part.size, chunk_step) ? part.size : 0};
        }
    }
    read_record(found, lock);
    if (range.second == 0) {
        return mode().handles == handle_form::legacy ? ZE_RESULT_ERROR_UNKNOWN : address_not_found;
    }
    if (base != nullptr) {
        *base = reinterpret_cast<void*>(range.first);
    }
    if (size != nullptr) {
        *size = range.second;
    }
    return ZE_RESULT_SUCCESS;
}

} // namespace

void fill(ze_mem_dditable_t& table, ze_api_version_t version)
{
    table.pfnAllocDevice = entry<allocate_device>("zeMemAllocDevice");
    table.pfnAllocHost = entry<allocate_host>("zeMemAllocHost");
    table.pfnAllocShared = entry<allocate_shared>("zeMemAllocShared");
    table.pfnFree = entry<free_memory>("zeMemFree");
    table.pfnFreeExt = entry<free_by_policy>("zeMemFreeExt");
    table.pfnGetAllocProperties = entry<get_properties>("zeMemGetAllocProperties");
    table.pfnGetAddressRange = entry<get_range>("zeMemGetAddressRange");
    fill_sharing(table, version);
}

} // namespace zesim
