// Device memory from cuMemCreate, shared by POSIX fd, and pinned host memory.
#include "gpu.h"

#include <fcntl.h>
#include <unistd.h>

namespace zesim
{
namespace
{

constexpr size_t granule = 2 * mib;

/// Maps the whole allocation at `range`, and only then succeeds: CUDA maps no part of one.
bool maps(CUdeviceptr range, size_t size, CUmemGenericAllocationHandle handle)
{
    return cuMemMap(range, size, 0, handle, 0) == CUDA_SUCCESS;
}

/// CUDA does not tell an import's size, so we try each.
size_t find_size(CUmemGenericAllocationHandle handle)
{
    const size_t limit = round_up(mode().capacity, granule);
    CUdeviceptr range = 0;
    check(cuMemAddressReserve(&range, limit, 0, 0, 0));
    size_t size = granule;
    while (size < limit && !maps(range, size, handle)) {
        size += granule;
    }
    cuMemUnmap(range, size);
    cuMemAddressFree(range, limit);
    return size;
}

class cuda_buffer : public storage
{
public:
    cuda_buffer(CUmemGenericAllocationHandle handle, int home_card) : handle_(handle)
    {
        card = home_card;
    }

    ~cuda_buffer() override
    {
        bind_context();
        if (address_ != 0) {
            cuMemUnmap(address_, size);
            cuMemAddressFree(address_, size);
        }
        cuMemRelease(handle_);
    }

    /// False if that is not the allocation's size.
    bool map(size_t bytes)
    {
        CUdeviceptr range = 0;
        check(cuMemAddressReserve(&range, bytes, 0, 0, 0));
        if (!maps(range, bytes, handle_)) {
            cuMemAddressFree(range, bytes);
            return false;
        }
        address_ = range;
        size = bytes;
        const CUmemAccessDesc access{{CU_MEM_LOCATION_TYPE_DEVICE, gpu},
                                     CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
        check(cuMemSetAccess(address_, size, &access, 1));
        return true;
    }

    std::byte* data() override { return reinterpret_cast<std::byte*>(address_); }

    int lend() override
    {
        bind_context();
        int fd = -1;
        check(cuMemExportToShareableHandle(&fd, handle_, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR,
                                           0));
        // The card travels in the fd's signal number, which nothing else uses.
        fcntl(fd, F_SETSIG, card + 1);
        return fd;
    }

    void recall() override { close(lent_fd); }

private:
    CUmemGenericAllocationHandle handle_;
    CUdeviceptr address_ = 0;
};

} // namespace

std::unique_ptr<storage> back_end::allocate(location place, size_t size)
{
    bind_context();
    size = round_up(size, granule);
    CUmemAllocationProp properties{};
    properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties.requestedHandleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
    properties.location = {CU_MEM_LOCATION_TYPE_DEVICE, gpu};
    CUmemGenericAllocationHandle handle = 0;
    check(cuMemCreate(&handle, size, &properties, 0));
    auto buffer = std::make_unique<cuda_buffer>(handle, place.card);
    require(buffer->map(size), ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY);
    return buffer;
}

std::unique_ptr<storage> back_end::import(int fd, int card, size_t size_hint)
{
    bind_context();
    CUmemGenericAllocationHandle handle = 0;
    require(cuMemImportFromShareableHandle(&handle, reinterpret_cast<void*>(intptr_t{fd}),
                                           CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR) ==
            CUDA_SUCCESS);
    const int marked = fcntl(fd, F_GETSIG);
    auto buffer = std::make_unique<cuda_buffer>(handle, marked > 0 ? marked - 1 : card);
    require(buffer->map(round_up(std::max<size_t>(size_hint, 1), granule)) ||
            buffer->map(find_size(handle)));
    return buffer;
}

void back_end::pin(void* start, size_t size)
{
    bind_context();
    require(cuMemHostRegister(start, size, CU_MEMHOSTREGISTER_DEVICEMAP) == CUDA_SUCCESS,
            ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY);
}

void back_end::unpin(void* start)
{
    bind_context();
    cuMemHostUnregister(start);
}

void back_end::check_pageable(uintptr_t /*address*/, bool /*written*/) {}

} // namespace zesim
