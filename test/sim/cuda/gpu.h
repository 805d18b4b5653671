// The one NVIDIA GPU behind every card.
#pragma once

#include "test/sim/front/back_end.h"

#include <cuda.h>

namespace zesim
{

inline CUdevice gpu;

/// Refuses the current call, naming CUDA's error, unless `result` is success.
void check(CUresult result);
/// Makes the GPU's context this thread's.
void bind_context();

inline CUdeviceptr device_pointer(const void* address)
{
    return reinterpret_cast<CUdeviceptr>(address);
}

} // namespace zesim
