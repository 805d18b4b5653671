// Memory straight from the driver. Any thread may call; each throws the driver's own error.
#pragma once

#include "base/memory/place.h"

namespace ucxze
{

// Pinned, device or shared memory. Pinned memory lies on the device's NUMA node.
memory_owner allocate_memory(memory_kind kind, const device& gpu, size_t size);

// Device memory that the driver neither compresses nor pools.
memory_owner allocate_for_export(const device& gpu, size_t size);
// Device memory that the driver treats as an application's, but does not pool.
memory_owner allocate_unpooled(const device& gpu, size_t size);

} // namespace ucxze
