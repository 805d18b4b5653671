// The kernels that the stub recognises: the driver's own for copies and fills, whose work it does,
// and the plugin's.
#pragma once

#include "test/stub/gpu_memory.h"

#include <string>

namespace gpu_stub
{

struct kernel_launch {
    uint64_t code_address;
    std::array<std::byte, 512> arguments;
    uint32_t groups;
    uint64_t work_items;
    uint64_t rows; ///< work items in the second dimension
};

/// `file` is what the compiler built. From any thread.
void add_module(std::string file);

/// False for any other kernel. From any thread.
bool run_builtin_kernel(gpu_memory& memory, const kernel_launch& launch);

} // namespace gpu_stub
