// Move-only owners of driver objects.
#pragma once

#include "base/device/driver_call.h"
#include "base/util/leak_tracker.h"
#include "base/util/process_life.h"

#include <utility>

namespace ucxze
{

// Counts a release, or logs why it failed.
void account_release(object_kind kind, driver_result result);

template <typename Release>
void release_object(object_kind kind, Release release)
{
    account_release(kind, process_life::driver_usable() ? retry_once(release) : driver_result{});
}

driver_result destroy(ze_context_handle_t context);
driver_result destroy(ze_command_queue_handle_t queue);
driver_result destroy(ze_command_list_handle_t list);
driver_result destroy(ze_event_pool_handle_t pool);
driver_result destroy(ze_event_handle_t event);
driver_result destroy(ze_fence_handle_t fence);
driver_result destroy(ze_module_handle_t module);
driver_result destroy(ze_kernel_handle_t kernel);

template <typename Handle, object_kind Kind>
class owned
{
public:
    owned() = default;
    explicit owned(Handle handle) : handle_(handle) { leak_tracker::made(Kind); }
    owned(owned&& other) noexcept : handle_(std::exchange(other.handle_, nullptr)) {}
    owned& operator=(owned&& other) noexcept
    {
        std::swap(handle_, other.handle_);
        return *this;
    }
    ~owned()
    {
        if (handle_ != nullptr) {
            release_object(Kind, [this] { return destroy(handle_); });
        }
    }

    Handle get() const { return handle_; }
    explicit operator bool() const { return handle_ != nullptr; }

private:
    Handle handle_ = nullptr;
};

using context_owner = owned<ze_context_handle_t, object_kind::context>;
using queue_owner = owned<ze_command_queue_handle_t, object_kind::queue>;
using list_owner = owned<ze_command_list_handle_t, object_kind::list>;
using event_pool_owner = owned<ze_event_pool_handle_t, object_kind::event_pool>;
using event_owner = owned<ze_event_handle_t, object_kind::event>;
using fence_owner = owned<ze_fence_handle_t, object_kind::fence>;
using module_owner = owned<ze_module_handle_t, object_kind::module>;
using kernel_owner = owned<ze_kernel_handle_t, object_kind::kernel>;

// An allocation or an import.
class memory_owner
{
public:
    memory_owner() = default;
    memory_owner(ze_context_handle_t context, void* address, object_kind kind);
    memory_owner(memory_owner&& other) noexcept { *this = std::move(other); }
    memory_owner& operator=(memory_owner&& other) noexcept;
    ~memory_owner();

    std::byte* get() const { return static_cast<std::byte*>(address_); }
    // Leaves the memory allocated until the process ends.
    void disown()
    {
        address_ = nullptr;
        leak_tracker::released(kind_);
    }

private:
    ze_context_handle_t context_ = nullptr;
    void* address_ = nullptr;
    object_kind kind_ = object_kind::memory;
};

// Something that must outlive a copy, such as a mapping or a pin.
class resource
{
public:
    resource() = default;
    resource(const resource&) = delete;
    resource& operator=(const resource&) = delete;
    virtual ~resource() = default;
};

} // namespace ucxze
