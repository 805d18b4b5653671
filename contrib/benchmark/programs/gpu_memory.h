// Pinned and device memory, from Level Zero or from CUDA.
#pragma once

#include <cstddef>
#include <memory>
#include <string>

namespace bench
{

/// Allocations last as long as the process.
class gpu_memory
{
public:
    virtual ~gpu_memory() = default;

    virtual std::string device_name() = 0;
    virtual size_t device_count() = 0;
    virtual void* allocate_pinned(size_t size) = 0;
    virtual void* allocate_device(unsigned rank, size_t size) = 0;
    /// Returns when the bytes have arrived.
    virtual void copy(void* to, const void* from, size_t size) = 0;
};

/// Starts the driver on first use, so that host-only points leave it to the plugin.
std::unique_ptr<gpu_memory> level_zero_memory();
/// Every rank uses the first NVIDIA GPU.
std::unique_ptr<gpu_memory> cuda_memory();

} // namespace bench
