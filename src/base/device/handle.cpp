#include "base/device/handle.h"

#include "base/util/log.h"

namespace ucxze
{

void account_release(object_kind kind, driver_result result)
{
    if (result.failed()) {
        ucs_error("ucx-ze: %s", result.text().c_str());
    } else {
        leak_tracker::released(kind);
    }
}

driver_result destroy(ze_context_handle_t context)
{
    return ZE_CALL(zeContextDestroy, context);
}

driver_result destroy(ze_command_queue_handle_t queue)
{
    return ZE_CALL(zeCommandQueueDestroy, queue);
}

driver_result destroy(ze_command_list_handle_t list)
{
    return ZE_CALL(zeCommandListDestroy, list);
}

driver_result destroy(ze_event_pool_handle_t pool)
{
    return ZE_CALL(zeEventPoolDestroy, pool);
}

driver_result destroy(ze_event_handle_t event)
{
    return ZE_CALL(zeEventDestroy, event);
}

driver_result destroy(ze_fence_handle_t fence)
{
    return ZE_CALL(zeFenceDestroy, fence);
}

driver_result destroy(ze_module_handle_t module)
{
    return ZE_CALL(zeModuleDestroy, module);
}

driver_result destroy(ze_kernel_handle_t kernel)
{
    return ZE_CALL(zeKernelDestroy, kernel);
}

memory_owner::memory_owner(ze_context_handle_t context, void* address, object_kind kind)
    : context_(context), address_(address), kind_(kind)
{
    leak_tracker::made(kind);
}

memory_owner& memory_owner::operator=(memory_owner&& other) noexcept
{
    std::swap(context_, other.context_);
    std::swap(address_, other.address_);
    std::swap(kind_, other.kind_);
    return *this;
}

memory_owner::~memory_owner()
{
    if (address_ != nullptr) {
        release_object(kind_, [this] { return ZE_CALL(zeMemFree, context_, address_); });
    }
}

} // namespace ucxze
