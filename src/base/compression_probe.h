// Finds out what a device's driver does to an application's allocations.
#pragma once

#include "base/node.h"

namespace ucxze
{

class runtime;

enum class compression : uint8_t {
    none,
    // Each export says whether its buffer is compressed, and that stays true.
    stated,
    // Exports do not say; or they decompress, and the next eviction brings compression back unseen.
    hidden,
};

// Throws if the probe cannot be run.
compression probe_compression(runtime& host, const device& gpu);

} // namespace ucxze
