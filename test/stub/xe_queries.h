// What the xe kernel driver tells about an Arc B580 or a Data Center GPU Max 1550.
#pragma once

#include "test/stub/engine.h"

#include <xe_drm.h>

namespace gpu_stub
{

struct xe_model {
    generation hardware;
    int tiles;

    bool is_max() const { return hardware == generation::ponte_vecchio; }
    unsigned address_bits() const { return is_max() ? 57 : 48; }
};

/// Returns 0 or an errno value.
int answer_query(const xe_model& model, drm_xe_device_query& query);

} // namespace gpu_stub
