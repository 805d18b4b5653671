#include "test/support/spy.h"

#include "test/support/gpu.h"

#include <mutex>
#include <optional>
#include <thread>
#include <unordered_map>
#include <utility>

namespace ucxze::test
{
namespace
{

struct spy_state {
    std::mutex mutex;
    std::unordered_map<const void*, engine_id> engines; ///< of the plugin's queues and lists
    bool recording = false;
    std::thread::id watched_thread;
    sightings seen;
    std::optional<engine_group> refused_queues;
    bool refused_imports = false;
    std::function<void()> after_export;
    std::function<void()> after_import;
    size_t misplaced_lists = 0;
};

spy_state& the_state()
{
    static auto* const state = new spy_state; // the plugin may call while the process exits
    return *state;
}

template <class Action>
auto locked(Action action)
{
    const std::lock_guard lock(the_state().mutex);
    return action(the_state());
}

void count(size_t sightings::*counter)
{
    locked([counter](spy_state& state) { ++(state.seen.*counter); });
}

void run_once(std::function<void()> spy_state::*hook)
{
    if (const auto action =
            locked([hook](spy_state& state) { return std::exchange(state.*hook, {}); })) {
        action();
    }
}

/// The plugin's background work makes queries and waits too, which cost the caller nothing.
bool on_watched_thread()
{
    return locked([](spy_state& state) {
        return state.recording && state.watched_thread == std::this_thread::get_id();
    });
}

void count_query(ze_context_handle_t context, const void* pointer, size_t sightings::*counter)
{
    if (!locked([](spy_state& state) { return state.recording; }) ||
        is_application_context(context)) {
        return;
    }
    locked([pointer](spy_state& state) { state.seen.queried.push_back(pointer); });
    if (on_watched_thread()) {
        count(counter);
    }
}

void count_wait(uint64_t timeout)
{
    if (timeout > 0 && on_watched_thread()) {
        count(&sightings::blocking_waits);
    }
}

/// The driver's word on a queue's or list's group where it has the call, else the descriptor's.
uint32_t ordinal_of(const char* query_name, void* handle, uint32_t described)
{
    const auto query =
        reinterpret_cast<ze_result_t (*)(void*, uint32_t*)>(dlsym(RTLD_DEFAULT, query_name));
    uint32_t ordinal = 0;
    return query != nullptr && query(handle, &ordinal) == ZE_RESULT_SUCCESS ? ordinal : described;
}

enum class object_kind { queue, immediate_list, list };

template <class Handle, class Create>
ze_result_t watch_creation(object_kind made, ze_context_handle_t context, ze_device_handle_t device,
                           uint32_t ordinal, Handle* handle, Create create)
{
    if (is_application_context(context)) {
        return create();
    }
    engine_id engine{device_index(device), ordinal};
    const bool refused = made != object_kind::list && locked([&](spy_state& state) {
                             return state.refused_queues && state.refused_queues == engine.group();
                         });
    if (refused) {
        count(&sightings::refusals);
        return ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY;
    }
    const ze_result_t result = create();
    if (result == ZE_RESULT_SUCCESS) {
        engine.ordinal = ordinal_of(made == object_kind::queue ? "zeCommandQueueGetOrdinal"
                                                               : "zeCommandListGetOrdinal",
                                    *handle, ordinal);
        locked([&](spy_state& state) {
            state.engines[*handle] = engine;
            if (made == object_kind::list) {
                ++state.seen.lists;
            } else if (state.recording) {
                state.seen.queues.push_back(engine);
            }
        });
    }
    return result;
}

void forget(const void* handle)
{
    locked([handle](spy_state& state) { state.engines.erase(handle); });
}

bool allow_import(ze_context_handle_t context)
{
    if (is_application_context(context)) {
        return true;
    }
    const bool refused = locked([](spy_state& state) { return state.refused_imports; });
    count(refused ? &sightings::refusals : &sightings::imports);
    return !refused;
}

bool asks_for_import(const void* chain)
{
    for (const auto* link = static_cast<const ze_base_desc_t*>(chain); link != nullptr;
         link = static_cast<const ze_base_desc_t*>(link->pNext)) {
        if (link->stype == ZE_STRUCTURE_TYPE_EXTERNAL_MEMORY_IMPORT_FD) {
            return true;
        }
    }
    return false;
}

} // namespace

engine_group engine_id::group() const
{
    return devices().at(device).is_copy_only(ordinal) ? engine_group::copy_only
                                                      : engine_group::compute;
}

loader_spy::loader_spy()
{
    devices();
    locked([](spy_state& state) {
        state.recording = true;
        state.watched_thread = std::this_thread::get_id();
        state.seen = {};
    });
}

loader_spy::~loader_spy()
{
    locked([](spy_state& state) {
        state.recording = false;
        state.refused_queues.reset();
        state.refused_imports = false;
        state.after_export = state.after_import = nullptr;
    });
}

sightings loader_spy::take()
{
    return locked([](spy_state& state) { return std::exchange(state.seen, {}); });
}

void loader_spy::refuse_queues(engine_group group)
{
    locked([group](spy_state& state) { state.refused_queues = group; });
}

void loader_spy::refuse_imports()
{
    locked([](spy_state& state) { state.refused_imports = true; });
}

void loader_spy::after_export(std::function<void()> action)
{
    locked([&](spy_state& state) { state.after_export = std::move(action); });
}

void loader_spy::after_import(std::function<void()> action)
{
    locked([&](spy_state& state) { state.after_import = std::move(action); });
}

size_t take_misplaced_lists()
{
    return locked([](spy_state& state) { return std::exchange(state.misplaced_lists, 0); });
}

} // namespace ucxze::test

using namespace ucxze::test;

ze_result_t zeCommandQueueCreate(ze_context_handle_t context, ze_device_handle_t device,
                                 const ze_command_queue_desc_t* desc,
                                 ze_command_queue_handle_t* queue)
{
    return watch_creation(object_kind::queue, context, device, desc->ordinal, queue, [&] {
        return NEXT_DEFINITION(zeCommandQueueCreate)(context, device, desc, queue);
    });
}

ze_result_t zeCommandListCreateImmediate(ze_context_handle_t context, ze_device_handle_t device,
                                         const ze_command_queue_desc_t* desc,
                                         ze_command_list_handle_t* list)
{
    return watch_creation(object_kind::immediate_list, context, device, desc->ordinal, list, [&] {
        return NEXT_DEFINITION(zeCommandListCreateImmediate)(context, device, desc, list);
    });
}

ze_result_t zeCommandListCreate(ze_context_handle_t context, ze_device_handle_t device,
                                const ze_command_list_desc_t* desc, ze_command_list_handle_t* list)
{
    return watch_creation(
        object_kind::list, context, device, desc->commandQueueGroupOrdinal, list,
        [&] { return NEXT_DEFINITION(zeCommandListCreate)(context, device, desc, list); });
}

ze_result_t zeCommandQueueDestroy(ze_command_queue_handle_t queue)
{
    forget(queue);
    return NEXT_DEFINITION(zeCommandQueueDestroy)(queue);
}

ze_result_t zeCommandListDestroy(ze_command_list_handle_t list)
{
    forget(list);
    return NEXT_DEFINITION(zeCommandListDestroy)(list);
}

ze_result_t zeCommandListAppendMemoryCopy(ze_command_list_handle_t list, void* destination,
                                          const void* source, size_t size, ze_event_handle_t signal,
                                          uint32_t wait_count, ze_event_handle_t* waits)
{
    locked([&](spy_state& state) {
        const auto known = state.engines.find(list);
        if (state.recording && known != state.engines.end()) {
            state.seen.copies.push_back({known->second, destination, source, size});
        }
    });
    return NEXT_DEFINITION(zeCommandListAppendMemoryCopy)(list, destination, source, size, signal,
                                                          wait_count, waits);
}

ze_result_t zeCommandQueueExecuteCommandLists(ze_command_queue_handle_t queue, uint32_t list_count,
                                              ze_command_list_handle_t* lists,
                                              ze_fence_handle_t fence)
{
    locked([&](spy_state& state) {
        const auto known = state.engines.find(queue);
        for (uint32_t i = 0; known != state.engines.end() && i < list_count; ++i) {
            const engine_id list = state.engines.at(lists[i]);
            if (list.device != known->second.device || list.ordinal != known->second.ordinal) {
                ++state.misplaced_lists;
            }
        }
    });
    return NEXT_DEFINITION(zeCommandQueueExecuteCommandLists)(queue, list_count, lists, fence);
}

ze_result_t zeCommandQueueSynchronize(ze_command_queue_handle_t queue, uint64_t timeout)
{
    if (locked([queue](spy_state& state) { return state.engines.contains(queue); })) {
        count_wait(timeout);
    }
    return NEXT_DEFINITION(zeCommandQueueSynchronize)(queue, timeout);
}

ze_result_t zeEventHostSynchronize(ze_event_handle_t event, uint64_t timeout)
{
    count_wait(timeout);
    return NEXT_DEFINITION(zeEventHostSynchronize)(event, timeout);
}

ze_result_t zeEventCreate(ze_event_pool_handle_t pool, const ze_event_desc_t* desc,
                          ze_event_handle_t* event)
{
    count(&sightings::events);
    return NEXT_DEFINITION(zeEventCreate)(pool, desc, event);
}

ze_result_t zeMemGetAllocProperties(ze_context_handle_t context, const void* pointer,
                                    ze_memory_allocation_properties_t* properties,
                                    ze_device_handle_t* device)
{
    count_query(context, pointer, &sightings::property_queries);
    return NEXT_DEFINITION(zeMemGetAllocProperties)(context, pointer, properties, device);
}

ze_result_t zeMemGetAddressRange(ze_context_handle_t context, const void* pointer, void** base,
                                 size_t* size)
{
    count_query(context, pointer, &sightings::range_queries);
    return NEXT_DEFINITION(zeMemGetAddressRange)(context, pointer, base, size);
}

ze_result_t zeMemAllocDevice(ze_context_handle_t context, const ze_device_mem_alloc_desc_t* desc,
                             size_t size, size_t alignment, ze_device_handle_t device,
                             void** pointer)
{
    if (asks_for_import(desc->pNext) && !allow_import(context)) {
        return ZE_RESULT_ERROR_INVALID_ARGUMENT;
    }
    const ze_result_t result =
        NEXT_DEFINITION(zeMemAllocDevice)(context, desc, size, alignment, device, pointer);
    if (asks_for_import(desc->pNext)) {
        run_once(&spy_state::after_import);
    }
    return result;
}

ze_result_t zeMemGetIpcHandle(ze_context_handle_t context, const void* pointer,
                              ze_ipc_mem_handle_t* handle)
{
    const ze_result_t result = NEXT_DEFINITION(zeMemGetIpcHandle)(context, pointer, handle);
    run_once(&spy_state::after_export);
    return result;
}

ze_result_t zeMemOpenIpcHandle(ze_context_handle_t context, ze_device_handle_t device,
                               ze_ipc_mem_handle_t handle, ze_ipc_memory_flags_t flags,
                               void** pointer)
{
    if (!allow_import(context)) {
        return ZE_RESULT_ERROR_INVALID_ARGUMENT;
    }
    return NEXT_DEFINITION(zeMemOpenIpcHandle)(context, device, handle, flags, pointer);
}
