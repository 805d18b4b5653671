// The plugin's kernels on the stub, which runs a build of their source with a launch's arguments.
#pragma once

#include "test/kernels/on_cpu.h"
#include "test/stub/gpu_memory.h"

namespace gpu_stub
{

/// Throws a fault if a buffer is not bound, whether or not the kernel would touch it.
void run_own_kernel(gpu_memory& memory, const kernels_on_cpu::kernel_facts& chosen,
                    std::span<const uint64_t> arguments, uint32_t groups);

} // namespace gpu_stub
