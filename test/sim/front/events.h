// Event pools, events and fences.
#pragma once

#include "back_end.h"

#include <mutex>

namespace zesim
{

struct event_pool : object<event_pool, ze_event_pool_handle_t>, in_context {
    using in_context::in_context;

    bool host_visible = false;
    std::mutex mutex;
    std::vector<bool> taken; ///< by index
    use_count events;
};

struct event : object<event, ze_event_handle_t> {
    event_pool* pool = nullptr;
    uint32_t index = 0;
    std::unique_ptr<flag> state = back_end::make_flag();
};

struct fence : object<fence, ze_fence_handle_t> {
    ze_command_queue_handle_t queue = nullptr;
    std::unique_ptr<flag> state = back_end::make_flag();
};

} // namespace zesim
