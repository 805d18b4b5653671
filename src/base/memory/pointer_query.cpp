#include "base/memory/pointer_query.h"

#include "base/util/hash.h"

namespace ucxze
{
namespace
{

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

} // namespace

allocation query_pointer(const node& gpus, uintptr_t address, size_t bytes, driver_result& failure)
{
    // Driver 22.43 gives every IPC import this id, so one cannot be told from the next.
    constexpr uint32_t anonymous_id = UINT32_MAX;
    void* const pointer = reinterpret_cast<void*>(address);
    allocation memory = allocation::pageable(address, bytes);
    for (const ze_driver& driver : gpus.drivers()) {
        ze_memory_allocation_properties_t properties{};
        properties.stype = ZE_STRUCTURE_TYPE_MEMORY_ALLOCATION_PROPERTIES;
        ze_device_handle_t handle = nullptr;
        const driver_result result =
            ZE_RETRY(zeMemGetAllocProperties, driver.context.get(), pointer, &properties, &handle);
        if (result.failed()) {
            failure = result;
        }
        if (result.failed() || properties.type == ZE_MEMORY_TYPE_UNKNOWN) {
            continue;
        }
        memory.id = properties.id;
        memory.where = {.kind = kind_of(properties.type), .driver = &driver};
        if (memory.where.kind != memory_kind::pinned) {
            // Shared memory need not belong to a device.
            const device* tile = gpus.first_tile_of(handle);
            memory.where.owner =
                tile != nullptr ? tile : *std::ranges::find(gpus.tiles(), &driver, &device::driver);
        }
        // A freed pool chunk has its pool's properties and no range. The padding behind a chunk
        // has that chunk's range, which does not hold it.
        void* base = nullptr;
        size_t size = 0;
        if (!ZE_RETRY(zeMemGetAddressRange, driver.context.get(), pointer, &base, &size).failed() &&
            address - reinterpret_cast<uintptr_t>(base) < size) {
            memory.base = reinterpret_cast<uintptr_t>(base);
            memory.size = size;
            memory.buffer_id = mix(mix(mix(driver.index, memory.id), memory.base), size) | 1;
            memory.shareable = memory.where.kind == memory_kind::device &&
                               memory.where.owner->handle == handle &&
                               static_cast<uint32_t>(memory.id) != anonymous_id;
        }
        return memory;
    }
    return memory;
}

bool is_virtual_mapping(const allocation& memory)
{
    ze_memory_access_attribute_t access{};
    size_t reserved = 0;
    return memory.where.kind == memory_kind::device &&
           !ZE_RETRY(zeVirtualMemGetAccessAttribute, memory.where.driver->context.get(),
                     reinterpret_cast<void*>(memory.base), memory.size, &access, &reserved)
                .failed();
}

} // namespace ucxze
