// The plugin's kernels, built from their own source for the CUDA back end.
#include "base/kernel/opencl/interface.h"

#include <sys/types.h>

using namespace ucxze::kernels;

// OpenCL C's words.
using uchar = unsigned char;
#define get_group_id(dimension) blockIdx.x
#define get_local_id(dimension) threadIdx.x
#define get_local_size(dimension) blockDim.x
// CUDA's own spelling has `global` in it.
#undef __global__
#define kernel extern "C" __attribute__((__global__))
#define global
#define inline __device__ inline
#define LOAD(type, address) (*(const type*)(address))
#define STORE(type, address, value) (*(type*)(address) = (value))

#include "base/kernel/opencl/copies.cl"
#include "base/kernel/opencl/fp64_reductions.cl"
#include "base/kernel/opencl/reductions.cl"
