// The driver's own copy and fill kernels, which the stub recognises and does the work of.
#pragma once

#include "test/stub/gpu_memory.h"

namespace gpu_stub
{

struct kernel_launch {
    uint64_t code_address;
    std::array<std::byte, 256> arguments;
    uint64_t work_items;
    uint64_t rows; ///< work items in the second dimension
};

/// False for any other kernel. From any thread.
bool run_builtin_kernel(gpu_memory& memory, const kernel_launch& launch);

} // namespace gpu_stub
