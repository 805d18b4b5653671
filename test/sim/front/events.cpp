#include "events.h"

#include "tables.h"

namespace zesim
{
namespace
{

void create_pool(ze_context_handle_t owner, const ze_event_pool_desc_t* description, uint32_t,
                 ze_device_handle_t*, ze_event_pool_handle_t* handle)
{
    given(handle);
    require(given(description).count != 0, ZE_RESULT_ERROR_INVALID_SIZE);
    auto* made = new event_pool(owner);
    made->host_visible = (description->flags & ZE_EVENT_POOL_FLAG_HOST_VISIBLE) != 0;
    made->taken.resize(description->count);
    *handle = made->handle();
}

void destroy_pool(ze_event_pool_handle_t handle)
{
    const event_pool& doomed = event_pool::of(handle);
    enforce_unused(doomed.events, "the pool still has events");
    delete &doomed;
}

void create_event(ze_event_pool_handle_t pool_handle, const ze_event_desc_t* description,
                  ze_event_handle_t* handle)
{
    given(handle);
    event_pool& pool = event_pool::of(pool_handle);
    const uint32_t index = given(description).index;
    const std::lock_guard lock(pool.mutex);
    enforce(index < pool.taken.size() && !pool.taken[index], "the index is taken or out of range");
    auto* made = new event;
    made->pool = &pool;
    made->index = index;
    made->state->host_scope = (description->signal & ZE_EVENT_SCOPE_FLAG_HOST) != 0;
    pool.taken[index] = true;
    ++pool.events;
    *handle = made->handle();
}

void enforce_idle(const flag& state)
{
    enforce_unused(state.users, "it is in use by a command");
    enforce_unused(state.waiters, "a thread is waiting for it");
}

void destroy_event(ze_event_handle_t handle)
{
    const event& doomed = event::of(handle);
    enforce_idle(*doomed.state);
    const std::lock_guard lock(doomed.pool->mutex);
    doomed.pool->taken[doomed.index] = false;
    --doomed.pool->events;
    delete &doomed;
}

flag& on_host(ze_event_handle_t handle)
{
    const event& seen = event::of(handle);
    enforce(seen.pool->host_visible, "the event's pool is not HOST_VISIBLE");
    return *seen.state;
}

flag& on_host(ze_fence_handle_t handle)
{
    return *fence::of(handle).state;
}

template <typename Handle>
ze_result_t synchronize(Handle handle, uint64_t timeout_ns)
{
    return on_host(handle).wait(timeout_ns);
}

template <typename Handle>
ze_result_t query(Handle handle)
{
    return on_host(handle).wait(0);
}

template <typename Handle>
void reset(Handle handle)
{
    on_host(handle).reset();
}

void signal_event(ze_event_handle_t handle)
{
    on_host(handle).set();
}

void create_fence(ze_command_queue_handle_t queue, const ze_fence_desc_t* description,
                  ze_fence_handle_t* handle)
{
    given(handle);
    const bool signalled = (given(description).flags & ZE_FENCE_FLAG_SIGNALED) != 0;
    auto* made = new fence;
    made->queue = queue;
    if (signalled) {
        made->state->set();
    }
    *handle = made->handle();
}

void destroy_fence(ze_fence_handle_t handle)
{
    enforce_idle(on_host(handle));
    delete &fence::of(handle);
}

} // namespace

void fill(ze_event_pool_dditable_t& table, ze_api_version_t)
{
    table.pfnCreate = entry<create_pool>("zeEventPoolCreate");
    table.pfnDestroy = entry<destroy_pool>("zeEventPoolDestroy");
}

void fill(ze_event_dditable_t& table, ze_api_version_t)
{
    table.pfnCreate = entry<create_event>("zeEventCreate");
    table.pfnDestroy = entry<destroy_event>("zeEventDestroy");
    table.pfnHostSignal = entry<signal_event>("zeEventHostSignal");
    table.pfnHostSynchronize = entry<synchronize<ze_event_handle_t>>("zeEventHostSynchronize");
    table.pfnQueryStatus = entry<query<ze_event_handle_t>>("zeEventQueryStatus");
    table.pfnHostReset = entry<reset<ze_event_handle_t>>("zeEventHostReset");
}

void fill(ze_fence_dditable_t& table, ze_api_version_t)
{
    table.pfnCreate = entry<create_fence>("zeFenceCreate");
    table.pfnDestroy = entry<destroy_fence>("zeFenceDestroy");
    table.pfnHostSynchronize = entry<synchronize<ze_fence_handle_t>>("zeFenceHostSynchronize");
    table.pfnQueryStatus = entry<query<ze_fence_handle_t>>("zeFenceQueryStatus");
    table.pfnReset = entry<reset<ze_fence_handle_t>>("zeFenceReset");
}

} // namespace zesim
