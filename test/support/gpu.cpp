#include "test/support/gpu.h"

#include <algorithm>
#include <cstring>
#include <map>
#include <memory>
#include <mutex>
#include <stdexcept>

namespace ucxze::test
{
namespace
{

template <class Item, class Query>
std::vector<Item> enumerate(Query query, Item blank = {})
{
    uint32_t count = 0;
    CHECKED(query(&count, nullptr));
    std::vector<Item> items(count, blank);
    if (count > 0) {
        CHECKED(query(&count, items.data()));
    }
    return items;
}

ze_device_uuid_t uuid_of(ze_device_handle_t handle)
{
    ze_device_properties_t properties{};
    properties.stype = ZE_STRUCTURE_TYPE_DEVICE_PROPERTIES;
    CHECKED(zeDeviceGetProperties(handle, &properties));
    return properties.uuid;
}

gpu_device describe(ze_driver_handle_t driver, ze_context_handle_t context,
                    ze_device_handle_t handle)
{
    ze_command_queue_group_properties_t blank{};
    blank.stype = ZE_STRUCTURE_TYPE_COMMAND_QUEUE_GROUP_PROPERTIES;
    return {driver, context, handle, uuid_of(handle),
            enumerate(std::bind_front(zeDeviceGetCommandQueueGroupProperties, handle), blank)};
}

std::vector<gpu_device> discover()
{
    CHECKED(zeInit(ZE_INIT_FLAG_GPU_ONLY));
    std::vector<gpu_device> found;
    for (auto* driver : enumerate<ze_driver_handle_t>(zeDriverGet)) {
        const ze_context_desc_t desc{ZE_STRUCTURE_TYPE_CONTEXT_DESC, nullptr, 0};
        ze_context_handle_t context = nullptr;
        for (auto* card : enumerate<ze_device_handle_t>(std::bind_front(zeDeviceGet, driver))) {
            if (context == nullptr) {
                CHECKED(zeContextCreate(driver, &desc, &context));
            }
            auto tiles =
                enumerate<ze_device_handle_t>(std::bind_front(zeDeviceGetSubDevices, card));
            if (tiles.empty()) {
                tiles.push_back(card);
            }
            for (auto* tile : tiles) {
                found.push_back(describe(driver, context, tile));
            }
        }
    }
    if (found.empty()) {
        throw std::runtime_error("Level Zero shows no GPU");
    }
    return found;
}

/// Lives as long as the process, since the driver may be gone when static objects are destroyed.
class copier
{
public:
    explicit copier(const gpu_device& device)
    {
        ze_command_queue_desc_t queue{};
        queue.stype = ZE_STRUCTURE_TYPE_COMMAND_QUEUE_DESC;
        while (device.has_copy_only_group() && !device.is_copy_only(queue.ordinal)) {
            ++queue.ordinal;
        }
        const ze_command_list_desc_t list{ZE_STRUCTURE_TYPE_COMMAND_LIST_DESC, nullptr,
                                          queue.ordinal, 0};
        const ze_host_mem_alloc_desc_t host{ZE_STRUCTURE_TYPE_HOST_MEM_ALLOC_DESC, nullptr, 0};
        CHECKED(zeCommandQueueCreate(device.context, device.handle, &queue, &queue_));
        CHECKED(zeCommandListCreate(device.context, device.handle, &list, &list_));
        CHECKED(zeMemAllocHost(device.context, &host, chunk, 64, &pinned_));
    }

    void copy(char* destination, const char* source, size_t size, bool to_device)
    {
        for (size_t done = 0; done < size; done += chunk) {
            const size_t length = std::min(chunk, size - done);
            if (to_device) {
                std::memcpy(pinned_, source + done, length);
                run(destination + done, pinned_, length);
            } else {
                run(pinned_, source + done, length);
                std::memcpy(destination + done, pinned_, length);
            }
        }
    }

private:
    void run(void* destination, const void* source, size_t size)
    {
        // Afterwards, even on failure: a list that still names a buffer keeps it in use.
        const std::shared_ptr<_ze_command_list_handle_t> reset(list_, zeCommandListReset);
        CHECKED(
            zeCommandListAppendMemoryCopy(list_, destination, source, size, nullptr, 0, nullptr));
        CHECKED(zeCommandListClose(list_));
        CHECKED(zeCommandQueueExecuteCommandLists(queue_, 1, &list_, nullptr));
        CHECKED(zeCommandQueueSynchronize(queue_, std::chrono::nanoseconds(patience).count()));
    }

    static constexpr size_t chunk = mib;
    ze_command_queue_handle_t queue_ = nullptr;
    ze_command_list_handle_t list_ = nullptr;
    void* pinned_ = nullptr;
};

void copy(int device, void* destination, const void* source, size_t size, bool to_device)
{
    static std::mutex mutex;
    static auto& copiers = *new std::map<int, copier>;
    const std::lock_guard lock(mutex);
    copiers.try_emplace(device, devices().at(device))
        .first->second.copy(static_cast<char*>(destination), static_cast<const char*>(source), size,
                            to_device);
}

} // namespace

bool gpu_device::is_copy_only(uint32_t ordinal) const
{
    const auto flags = groups.at(ordinal).flags;
    return (flags & ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COPY) != 0 &&
           (flags & ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COMPUTE) == 0;
}

bool gpu_device::has_copy_only_group() const
{
    for (uint32_t ordinal = 0; ordinal < groups.size(); ++ordinal) {
        if (is_copy_only(ordinal)) {
            return true;
        }
    }
    return false;
}

const std::vector<gpu_device>& devices()
{
    // Never destroyed: the spy may be called while the process exits.
    static const auto* const all = new std::vector<gpu_device>(discover());
    return *all;
}

int device_index(ze_device_handle_t handle)
{
    // Without a driver call where it can, since a test may have planted a failure for the plugin.
    if (const auto same = std::ranges::find(devices(), handle, &gpu_device::handle);
        same != devices().end()) {
        return static_cast<int>(same - devices().begin());
    }
    const ze_device_uuid_t uuid = uuid_of(handle);
    for (size_t index = 0; index < devices().size(); ++index) {
        if (std::memcmp(devices()[index].uuid.id, uuid.id, sizeof uuid.id) == 0) {
            return static_cast<int>(index);
        }
    }
    return -1;
}

bool can_reach(int device, int peer)
{
    const gpu_device& first = devices().at(device);
    const gpu_device& second = devices().at(peer);
    ze_bool_t reaches = device == peer ? 1 : 0;
    if (device != peer && first.driver == second.driver) {
        CHECKED(zeDeviceCanAccessPeer(first.handle, second.handle, &reaches));
    }
    return reaches != 0;
}

bool is_application_context(ze_context_handle_t context)
{
    return std::any_of(devices().begin(), devices().end(),
                       [context](const gpu_device& device) { return device.context == context; });
}

void write_device(int device, void* destination, const void* source, size_t size)
{
    copy(device, destination, source, size, true);
}

void read_device(int device, void* destination, const void* source, size_t size)
{
    copy(device, destination, source, size, false);
}

blocked_engines::blocked_engines()
{
    for (const gpu_device& gpu : devices()) {
        block(gpu);
    }
}

void blocked_engines::block(const gpu_device& gpu)
{
    const ze_event_pool_desc_t pool{ZE_STRUCTURE_TYPE_EVENT_POOL_DESC, nullptr,
                                    ZE_EVENT_POOL_FLAG_HOST_VISIBLE, 1};
    const ze_event_desc_t event{ZE_STRUCTURE_TYPE_EVENT_DESC, nullptr, 0, ZE_EVENT_SCOPE_FLAG_HOST,
                                ZE_EVENT_SCOPE_FLAG_HOST};
    CHECKED(zeEventPoolCreate(gpu.context, &pool, 0, nullptr, &pools_.emplace_back()));
    CHECKED(zeEventCreate(pools_.back(), &event, &events_.emplace_back()));
    ze_command_queue_desc_t queue{};
    queue.stype = ZE_STRUCTURE_TYPE_COMMAND_QUEUE_DESC;
    queue.mode = ZE_COMMAND_QUEUE_MODE_ASYNCHRONOUS;
    for (; queue.ordinal < gpu.groups.size(); ++queue.ordinal) {
        const ze_command_list_desc_t list{ZE_STRUCTURE_TYPE_COMMAND_LIST_DESC, nullptr,
                                          queue.ordinal, 0};
        for (queue.index = 0; queue.index < gpu.groups[queue.ordinal].numQueues; ++queue.index) {
            CHECKED(zeCommandQueueCreate(gpu.context, gpu.handle, &queue, &queues_.emplace_back()));
            CHECKED(zeCommandListCreate(gpu.context, gpu.handle, &list, &lists_.emplace_back()));
            CHECKED(zeCommandListAppendWaitOnEvents(lists_.back(), 1, &events_.back()));
            CHECKED(zeCommandListClose(lists_.back()));
            CHECKED(zeCommandQueueExecuteCommandLists(queues_.back(), 1, &lists_.back(), nullptr));
        }
    }
}

blocked_engines::~blocked_engines()
{
    std::ranges::for_each(events_, zeEventHostSignal);
    for (size_t index = 0; index < queues_.size(); ++index) {
        zeCommandQueueSynchronize(queues_[index], UINT64_MAX);
        zeCommandListDestroy(lists_[index]);
        zeCommandQueueDestroy(queues_[index]);
    }
    std::ranges::for_each(events_, zeEventDestroy);
    std::ranges::for_each(pools_, zeEventPoolDestroy);
}

} // namespace ucxze::test
