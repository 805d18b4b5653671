// What the examples share: device memory as any Level Zero program has it, and known data.
#pragma once

#include <level_zero/ze_api.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <random>
#include <vector>

inline void require(bool condition, const char* complaint)
{
    if (!condition) {
        std::fprintf(stderr, "%s: %s\n", program_invocation_short_name, complaint);
        std::_Exit(1);
    }
}

#define ZE(call) require((call) == ZE_RESULT_SUCCESS, #call " failed")

/// One GPU for each rank, as far as they go round.
class gpu
{
public:
    explicit gpu(int rank)
    {
        ze_driver_handle_t driver = nullptr;
        uint32_t count = 1;
        require(zeInit(ZE_INIT_FLAG_GPU_ONLY) == ZE_RESULT_SUCCESS, "Level Zero found no GPU");
        ZE(zeDriverGet(&count, &driver));
        count = 0;
        ZE(zeDeviceGet(driver, &count, nullptr));
        require(count > 0, "Level Zero found no GPU");
        std::vector<ze_device_handle_t> devices(count);
        ZE(zeDeviceGet(driver, &count, devices.data()));
        device_ = devices[rank % count];

        const ze_context_desc_t context{ZE_STRUCTURE_TYPE_CONTEXT_DESC, nullptr, 0};
        ZE(zeContextCreate(driver, &context, &context_));
        ze_command_queue_desc_t queue{};
        queue.stype = ZE_STRUCTURE_TYPE_COMMAND_QUEUE_DESC;
        queue.mode = ZE_COMMAND_QUEUE_MODE_SYNCHRONOUS;
        ZE(zeCommandListCreateImmediate(context_, device_, &queue, &list_));
    }
    gpu(const gpu&) = delete;
    gpu& operator=(const gpu&) = delete;

    ~gpu()
    {
        for (void* memory : allocations_) {
            zeMemFree(context_, memory);
        }
        zeCommandListDestroy(list_);
        zeContextDestroy(context_);
    }

    /// Device memory with these values, which lasts as long as this object.
    template <class T>
    T* upload(const std::vector<T>& values)
    {
        const ze_device_mem_alloc_desc_t desc{ZE_STRUCTURE_TYPE_DEVICE_MEM_ALLOC_DESC, nullptr, 0,
                                              0};
        void*& memory = allocations_.emplace_back();
        ZE(zeMemAllocDevice(context_, &desc, values.size() * sizeof(T), 64, device_, &memory));
        copy(memory, values.data(), values.size() * sizeof(T));
        return static_cast<T*>(memory);
    }

    template <class T>
    std::vector<T> download(const T* memory, size_t count)
    {
        std::vector<T> values(count);
        copy(values.data(), memory, count * sizeof(T));
        return values;
    }

    void copy(void* to, const void* from, size_t size)
    {
        ZE(zeCommandListAppendMemoryCopy(list_, to, from, size, nullptr, 0, nullptr));
    }

private:
    ze_device_handle_t device_ = nullptr;
    ze_context_handle_t context_ = nullptr;
    ze_command_list_handle_t list_ = nullptr;
    std::vector<void*> allocations_;
};

inline std::vector<char> message_of(int rank, size_t size)
{
    std::minstd_rand random(size + rank);
    std::vector<char> bytes(size);
    for (char& byte : bytes) {
        byte = static_cast<char>(random());
    }
    return bytes;
}
