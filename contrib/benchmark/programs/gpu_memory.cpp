#include "contrib/benchmark/programs/gpu_memory.h"

#include "tools/perftest_gpus.h"

#include <dlfcn.h>

#include <stdexcept>

namespace bench
{
namespace
{

using ucxze::perftest::gpus;

class level_zero final : public gpu_memory
{
public:
    std::string device_name() override { return gpus::instance().at(0).name; }
    size_t device_count() override { return gpus::instance().count(); }
    void* allocate_pinned(size_t size) override
    {
        return gpus::instance().allocate(UCS_MEMORY_TYPE_ZE_HOST, 0, size);
    }
    void* allocate_device(unsigned rank, size_t size) override
    {
        return gpus::instance().allocate(UCS_MEMORY_TYPE_ZE_DEVICE, rank, size);
    }
    void copy(void* to, const void* from, size_t size) override
    {
        gpus::instance().copy(to, from, size);
    }
};

/// Calls the driver by name, so that the benchmark builds and runs without CUDA.
class cuda final : public gpu_memory
{
public:
    cuda() : library_(dlopen("libcuda.so.1", RTLD_NOW | RTLD_GLOBAL))
    {
        if (library_ == nullptr) {
            throw std::runtime_error(dlerror());
        }
        void* context = nullptr;
        call("cuInit", 0U);
        call("cuDeviceGet", &device_, 0);
        call("cuDevicePrimaryCtxRetain", &context, device_);
        call("cuCtxSetCurrent", context);
    }

    std::string device_name() override
    {
        char name[256];
        call("cuDeviceGetName", &name[0], int{sizeof name}, device_);
        return name;
    }
    size_t device_count() override { return 1; }
    void* allocate_pinned(size_t size) override { return allocate("cuMemAllocHost_v2", size); }
    void* allocate_device(unsigned /*rank*/, size_t size) override
    {
        return allocate("cuMemAlloc_v2", size);
    }
    void copy(void* to, const void* from, size_t size) override
    {
        call("cuMemcpy", to, from, size);
        call("cuCtxSynchronize");
    }

private:
    template <typename... argument_types>
    void call(const char* name, argument_types... arguments)
    {
        auto function = reinterpret_cast<int (*)(argument_types...)>(dlsym(library_, name));
        if (function == nullptr) {
            throw std::runtime_error(dlerror());
        }
        if (int result = function(arguments...); result != 0) {
            throw std::runtime_error(std::string(name) + " failed with " + std::to_string(result));
        }
    }

    void* allocate(const char* name, size_t size)
    {
        void* address = nullptr;
        call(name, &address, size);
        return address;
    }

    void* library_;
    int device_ = 0;
};

} // namespace

std::unique_ptr<gpu_memory> level_zero_memory()
{
    return std::make_unique<level_zero>();
}

std::unique_ptr<gpu_memory> cuda_memory()
{
    return std::make_unique<cuda>();
}

} // namespace bench
