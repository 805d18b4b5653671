// Runs each kernel of a module on known data, and so is not for a worker's progress.
#pragma once

#include "base/engine/probe_copy.h"
#include "base/kernel/spirv.h"

namespace ucxze
{

// Throws the driver's error.
kernel_owner make_kernel(ze_module_handle_t module, const char* name);

// Returns why the module is unusable, or nothing. Throws if that cannot be told now.
std::string probe_kernels(const probe_resources& shared, const device& gpu, module_kind kind,
                          ze_module_handle_t module);

} // namespace ucxze
