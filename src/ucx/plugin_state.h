// What the plugin does to UCX from the opening of the first memory domain to the closing of the
// last.
#pragma once

#include "base/core.h"
#include "ucx/ucx_memtype_cache.h"

namespace ucxze
{

class plugin_state
{
public:
    plugin_state();

    const core_ref core;

private:
    const ucx_memtype_cache detection_;
};

} // namespace ucxze
