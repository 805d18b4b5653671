// Finds out what a device's driver does to an application's allocations.
#pragma once

#include "base/engine/probe_copy.h"

namespace ucxze
{

enum class compression : uint8_t {
    none,
    // Each export says whether its buffer is compressed, and that stays true.
    stated,
    // Exports do not say; or they decompress, and the next eviction brings compression back unseen.
    hidden,
};

// Not for a worker's progress. Throws if the probe cannot be run.
compression probe_compression(const probe_resources& shared, const device& gpu);

} // namespace ucxze
