#include "gpu.h"

#include <cstdio>
#include <stdexcept>

namespace zesim
{
namespace
{

CUcontext primary_context;

const char* name_of(CUresult result)
{
    const char* name = nullptr;
    return cuGetErrorName(result, &name) == CUDA_SUCCESS ? name : "an unknown error";
}

void need(CUresult result)
{
    if (result != CUDA_SUCCESS) {
        throw std::runtime_error(std::string("cannot use an NVIDIA GPU: ") + name_of(result));
    }
}

} // namespace

void check(CUresult result)
{
    require(result != CUDA_ERROR_OUT_OF_MEMORY, ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY);
    if (result != CUDA_SUCCESS) {
        std::fprintf(stderr, "zesim: %s: %s\n", current_call(), name_of(result));
        throw refusal{ZE_RESULT_ERROR_UNKNOWN};
    }
}

void bind_context()
{
    CUcontext current = nullptr;
    if (cuCtxGetCurrent(&current) == CUDA_SUCCESS && current != primary_context) {
        cuCtxSetCurrent(primary_context);
    }
}

profile back_end::open()
{
    char name[128] = {};
    size_t capacity = 0;
    need(cuInit(0));
    need(cuDeviceGet(&gpu, 0));
    need(cuDeviceGetName(name, sizeof name, gpu));
    need(cuDeviceTotalMem(&capacity, gpu));
    need(cuDevicePrimaryCtxRetain(&primary_context, gpu));
    return {.name = std::string(name) + " through CUDA",
            .cards = 1,
            .link = {-1, -1, -1},
            .first_address = 0xffffd00000000000,
            .groups = {{engine_kind::compute, 1}, {engine_kind::copy, 1}},
            .first_modes = {.handles = handle_form::offset, .capacity = capacity}};
}

void back_end::close() {}

} // namespace zesim
