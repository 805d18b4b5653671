#pragma once

#include "base/memory/place.h"

#include <algorithm>

namespace ucxze
{

// One allocation, pool chunk or virtual mapping; or, with no buffer id, a stretch of pageable
// memory.
struct allocation {
    uintptr_t base = 0;
    size_t size = 0;
    uint64_t id = 0;        // the driver's; the chunks of a pool share one
    uint64_t buffer_id = 0; // a hash of the three above; equal ones mean equal pages
    place where;
    bool shareable = false;  // device memory that one dma-buf holds and its buffer id identifies
    bool is_virtual = false; // a mapping of physical memory
    bool is_ours = false;    // an own_buffer; all but test buffers are made for export

    static allocation pageable(uintptr_t address, size_t bytes)
    {
        return {.base = address, .size = std::max<size_t>(bytes, 1), .where = {}};
    }

    // Whatever the driver does to the device's other memory.
    bool is_never_compressed() const { return is_virtual || is_ours; }
    // As an argument, which makes one allocation resident. Intel's driver makes neither a pin nor a
    // second virtual mapping resident, and shared memory would migrate.
    bool takes_kernels() const
    {
        return buffer_id != 0 && where.kind != memory_kind::shared && (!is_virtual || shareable);
    }
    uintptr_t end() const { return base + size; }
    bool contains(uintptr_t address) const { return address - base < size; }
    bool contains(uintptr_t address, size_t bytes) const
    {
        return contains(address) && bytes <= end() - address;
    }
};

} // namespace ucxze
