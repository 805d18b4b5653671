// The application's side of Level Zero: its own contexts, which the plugin knows nothing of.
#pragma once

#include "test/support/check.h"

namespace ucxze::test
{

/// A card, or one tile of a card that has several.
struct gpu_device {
    ze_driver_handle_t driver = nullptr;
    ze_context_handle_t context = nullptr;
    ze_device_handle_t handle = nullptr;
    ze_device_uuid_t uuid{};
    std::vector<ze_command_queue_group_properties_t> groups;

    bool is_copy_only(uint32_t ordinal) const;
    bool has_copy_only_group() const;
};

/// Every device of every driver. The first call initialises Level Zero; throws if there is none.
const std::vector<gpu_device>& devices();

/// The index in devices() of a handle from any source, or -1 for a whole card with tiles.
int device_index(ze_device_handle_t handle);

/// Whether the driver lets the first device reach the second's memory.
bool can_reach(int device, int peer);

bool is_application_context(ze_context_handle_t context);

/// Blocking copies between host memory and a device's, on a copy-only group where there is one.
void write_device(int device, void* destination, const void* source, size_t size);
void read_device(int device, void* destination, const void* source, size_t size);

/// An application's queue that waits for an event, on every engine of every device, until
/// destroyed. The functions above would wait behind it.
class blocked_engines
{
public:
    blocked_engines();
    ~blocked_engines();
    blocked_engines(const blocked_engines&) = delete;
    blocked_engines& operator=(const blocked_engines&) = delete;

private:
    void block(const gpu_device& gpu);

    std::vector<ze_event_pool_handle_t> pools_;
    std::vector<ze_event_handle_t> events_;
    std::vector<ze_command_queue_handle_t> queues_;
    std::vector<ze_command_list_handle_t> lists_;
};

} // namespace ucxze::test
