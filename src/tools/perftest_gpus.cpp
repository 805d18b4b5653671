#include "tools/perftest_gpus.h"

#include <cstdio>
#include <stdexcept>
#include <utility>

namespace ucxze::perftest
{
namespace
{

/// Runs one of Level Zero's "count, then fill" queries.
template <typename item, typename query_type>
std::vector<item> list_all(const char* name, query_type query, item blank = {})
{
    uint32_t count = 0;
    check_ze(query(&count, nullptr), name);
    std::vector<item> items(count, blank);
    if (count != 0) {
        check_ze(query(&count, items.data()), name);
    }
    return items;
}

gpus::tile describe(ze_device_handle_t device)
{
    auto properties = zeroed<ze_device_properties_t>(ZE_STRUCTURE_TYPE_DEVICE_PROPERTIES);
    ZE_OR_THROW(zeDeviceGetProperties, device, &properties);
    using group = ze_command_queue_group_properties_t;
    std::vector<group> groups = list_all(
        "zeDeviceGetCommandQueueGroupProperties",
        [&](uint32_t* n, group* out) {
            return zeDeviceGetCommandQueueGroupProperties(device, n, out);
        },
        zeroed<group>(ZE_STRUCTURE_TYPE_COMMAND_QUEUE_GROUP_PROPERTIES));

    auto first_group = [&](bool computes, uint32_t otherwise) {
        for (uint32_t ordinal = 0; ordinal < groups.size(); ++ordinal) {
            uint32_t flags = groups[ordinal].flags;
            if ((flags & ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COPY) != 0 &&
                ((flags & ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COMPUTE) != 0) == computes) {
                return ordinal;
            }
        }
        return otherwise;
    };
    uint32_t compute = first_group(true, 0);
    return {device, properties.name, compute, first_group(false, compute)};
}

std::vector<gpus::tile> tiles_of(ze_driver_handle_t driver)
{
    using handle = ze_device_handle_t;
    std::vector<gpus::tile> tiles;
    for (handle card : list_all<handle>(
             "zeDeviceGet", [&](uint32_t*n, handle*out) { return zeDeviceGet(driver, n, out); })) {
        auto parts = list_all<handle>("zeDeviceGetSubDevices", [&](uint32_t* n, handle* out) {
            return zeDeviceGetSubDevices(card, n, out);
        });
        for (handle device : parts.empty() ? std::vector{card} : parts) {
            tiles.push_back(describe(device));
        }
    }
    return tiles;
}

} // namespace

void check_ze(ze_result_t result, const char* call)
{
    if (result != ZE_RESULT_SUCCESS) {
        char text[128];
        std::snprintf(text, sizeof text, "%s failed with %#x", call, result);
        throw std::runtime_error(text);
    }
}

immediate_list::immediate_list(ze_context_handle_t context, ze_device_handle_t device,
                               uint32_t group, ze_command_queue_mode_t mode)
    : context_(context), device_(device),
      queue_(zeroed<ze_command_queue_desc_t>(ZE_STRUCTURE_TYPE_COMMAND_QUEUE_DESC))
{
    queue_.ordinal = group;
    queue_.mode = mode;
}

immediate_list::~immediate_list()
{
    if (list_ != nullptr) {
        zeCommandListDestroy(list_);
    }
}

ze_command_list_handle_t immediate_list::next()
{
    if (list_ == nullptr) {
        ZE_OR_THROW(zeCommandListCreateImmediate, context_, device_, &queue_, &list_);
    }
    ++commands_;
    return list_;
}

void immediate_list::retire()
{
    constexpr size_t well_used = 4000;
    if (commands_ >= well_used) {
        commands_ = 0;
        ZE_OR_THROW(zeCommandListDestroy, std::exchange(list_, nullptr));
    }
}

gpus& gpus::instance()
{
    static gpus* const only = new gpus;
    return *only;
}

gpus::gpus()
{
    ZE_OR_THROW(zeInit, ZE_INIT_FLAG_GPU_ONLY);
    for (ze_driver_handle_t driver : list_all<ze_driver_handle_t>("zeDriverGet", zeDriverGet)) {
        tiles_ = tiles_of(driver);
        if (!tiles_.empty()) {
            auto description = zeroed<ze_context_desc_t>(ZE_STRUCTURE_TYPE_CONTEXT_DESC);
            ZE_OR_THROW(zeContextCreate, driver, &description, &context_);
            for (const tile& one : tiles_) {
                copy_lists_.emplace_back(context_, one.device, one.copy_group,
                                         ZE_COMMAND_QUEUE_MODE_SYNCHRONOUS);
            }
            return;
        }
    }
    throw std::runtime_error("Level Zero found no GPU");
}

void* gpus::allocate(ucs_memory_type_t type, size_t index, size_t size) const
{
    constexpr size_t alignment = 4096;
    auto on_device = zeroed<ze_device_mem_alloc_desc_t>(ZE_STRUCTURE_TYPE_DEVICE_MEM_ALLOC_DESC);
    auto on_host = zeroed<ze_host_mem_alloc_desc_t>(ZE_STRUCTURE_TYPE_HOST_MEM_ALLOC_DESC);
    ze_device_handle_t device = at(index).device;
    void* address = nullptr;
    if (type == UCS_MEMORY_TYPE_ZE_DEVICE) {
        ZE_OR_THROW(zeMemAllocDevice, context_, &on_device, size, alignment, device, &address);
    } else if (type == UCS_MEMORY_TYPE_ZE_HOST) {
        ZE_OR_THROW(zeMemAllocHost, context_, &on_host, size, alignment, &address);
    } else {
        ZE_OR_THROW(zeMemAllocShared, context_, &on_device, &on_host, size, alignment, device,
                    &address);
    }
    return address;
}

size_t gpus::owner_index(const void* to, const void* from) const
{
    for (const void* address : {to, from}) {
        auto properties = zeroed<ze_memory_allocation_properties_t>(
            ZE_STRUCTURE_TYPE_MEMORY_ALLOCATION_PROPERTIES);
        ze_device_handle_t device = nullptr;
        ZE_OR_THROW(zeMemGetAllocProperties, context_, address, &properties, &device);
        for (size_t index = 0; index < tiles_.size(); ++index) {
            if (tiles_[index].device == device) {
                return index;
            }
        }
    }
    return 0;
}

void gpus::copy(void* to, const void* from, size_t size)
{
    if (size == 0) {
        return;
    }
    size_t index = owner_index(to, from);
    std::lock_guard lock(copy_mutex_);
    immediate_list& list = copy_lists_[index];
    ZE_OR_THROW(zeCommandListAppendMemoryCopy, list.next(), to, from, size, nullptr, 0, nullptr);
    list.retire();
}

} // namespace ucxze::perftest
