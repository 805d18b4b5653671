#include "commands.h"

#include "events.h"
#include "kernels.h"
#include "memory.h"
#include "tables.h"

#include <bit>

namespace zesim
{
namespace
{

// Newer than API 1.4.
constexpr uint32_t in_order_queue = ZE_BIT(1);
constexpr uint32_t in_order_list = ZE_BIT(3);

/// Catches two threads in one queue or list.
class alone_in
{
public:
    explicit alone_in(submitter& object) : entered_(object.entered)
    {
        // Relaxed, so that ThreadSanitizer still sees the caller's own races.
        enforce(!entered_.exchange(true, std::memory_order_relaxed),
                "another thread is using the same queue or list",
                ZE_RESULT_ERROR_HANDLE_OBJECT_IN_USE);
    }
    alone_in(const alone_in&) = delete;
    ~alone_in() { entered_.store(false, std::memory_order_relaxed); }

private:
    std::atomic<bool>& entered_;
};

flag* state_of(const submitter& user, ze_event_handle_t handle)
{
    const event& used = event::of(handle);
    enforce(!mode().spec_contexts || &used.pool->home == &user.home,
            "the event belongs to another context");
    return used.state.get();
}

void bind_events(const submitter& user, command& what, ze_event_handle_t target,
                 std::span<const ze_event_handle_t> waits)
{
    what.target = target != nullptr ? state_of(user, target) : nullptr;
    what.waits.clear();
    for (ze_event_handle_t each : waits) {
        what.waits.push_back(state_of(user, each));
    }
}

void create_queue(ze_context_handle_t owner, ze_device_handle_t where,
                  const ze_command_queue_desc_t* description, ze_command_queue_handle_t* handle)
{
    given(handle);
    given(description);
    auto made =
        std::make_unique<command_queue>(owner, where, description->ordinal, description->index);
    made->open(*description, false);
    *handle = made.release()->handle();
}

void destroy_queue(ze_command_queue_handle_t handle)
{
    const command_queue& doomed = command_queue::of(handle);
    enforce_unused(doomed.work->users, "the queue has unfinished commands");
    delete &doomed;
}

void check_executable(const command_queue& queue, const command_list& list)
{
    enforce(!list.work && list.closed, "the list is immediate or not closed");
    enforce(&list.place == &queue.place && list.engine.group == queue.engine.group,
            "the list is for another device or queue group",
            ZE_RESULT_ERROR_INVALID_COMMAND_LIST_TYPE);
    enforce(&list.home == &queue.home, "the list belongs to another context");
}

void execute(ze_command_queue_handle_t handle, uint32_t count, ze_command_list_handle_t* lists,
             ze_fence_handle_t fence_handle)
{
    command_queue& queue = command_queue::of(handle);
    const alone_in guard(queue);
    require(count != 0, ZE_RESULT_ERROR_INVALID_SIZE);
    const std::span all(&given(lists), count);
    for (ze_command_list_handle_t each : all) {
        check_executable(queue, command_list::of(each));
    }
    enforce(fence_handle == nullptr || fence::of(fence_handle).queue == handle,
            "the fence belongs to another queue");
    for (ze_command_list_handle_t each : all) {
        command_list& list = command_list::of(each);
        for (auto& [what, target, waits] : list.commands) {
            if (list.in_order) {
                queue.submit({}, &list.users);
            }
            bind_events(queue, what, target, waits);
            queue.submit(what, &list.users);
        }
    }
    if (fence_handle != nullptr) {
        queue.submit({.target = fence::of(fence_handle).state.get()}, nullptr);
    }
    queue.finish_if_synchronous();
}

ze_result_t synchronize_queue(ze_command_queue_handle_t handle, uint64_t timeout_ns)
{
    return command_queue::of(handle).work->wait(timeout_ns);
}

template <typename Object, typename Handle>
void get_ordinal(Handle handle, uint32_t* ordinal)
{
    given(ordinal) = Object::of(handle).engine.group;
}

template <typename Object, typename Handle>
void get_index(Handle handle, uint32_t* index)
{
    require(Object::of(handle).work != nullptr);
    given(index) = Object::of(handle).engine.index;
}

void create_list(ze_context_handle_t owner, ze_device_handle_t where,
                 const ze_command_list_desc_t* description, ze_command_list_handle_t* handle)
{
    given(handle);
    const uint32_t group = given(description).commandQueueGroupOrdinal;
    auto* made = new command_list(owner, where, group, 0);
    made->in_order = (description->flags & in_order_list) != 0;
    *handle = made->handle();
}

void create_immediate(ze_context_handle_t owner, ze_device_handle_t where,
                      const ze_command_queue_desc_t* description, ze_command_list_handle_t* handle)
{
    given(handle);
    given(description);
    auto made =
        std::make_unique<command_list>(owner, where, description->ordinal, description->index);
    made->open(*description, true);
    *handle = made.release()->handle();
}

command_list& idle_list(ze_command_list_handle_t handle)
{
    command_list& list = command_list::of(handle);
    enforce_unused(list.work ? list.work->users : list.users, "the list has unfinished commands");
    return list;
}

void destroy_list(ze_command_list_handle_t handle)
{
    delete &idle_list(handle);
}

void close_list(ze_command_list_handle_t handle)
{
    command_list& list = command_list::of(handle);
    const alone_in guard(list);
    list.closed = !list.work;
}

void reset_list(ze_command_list_handle_t handle)
{
    command_list& list = idle_list(handle);
    const alone_in guard(list);
    list.commands.clear();
    list.closed = false;
}

ze_result_t synchronize_list(ze_command_list_handle_t handle, uint64_t timeout_ns)
{
    const command_list& list = command_list::of(handle);
    require(list.work != nullptr);
    return list.work->wait(timeout_ns);
}

void append(ze_command_list_handle_t handle, command what, ze_event_handle_t target,
            uint32_t wait_count = 0, const ze_event_handle_t* wait_events = nullptr)
{
    command_list& list = command_list::of(handle);
    const alone_in guard(list);
    enforce(!list.closed, "the list is closed");
    require(wait_count == 0 || wait_events != nullptr, ZE_RESULT_ERROR_INVALID_SIZE);
    const std::span waits(wait_events, wait_count);
    bind_events(list, what, target, waits);
    if (list.work) {
        list.submit(what, nullptr);
        list.finish_if_synchronous();
    } else {
        list.resolve_operands(what);
        list.commands.push_back({std::move(what), target, {waits.begin(), waits.end()}});
    }
}

void append_copy(ze_command_list_handle_t list, void* destination, const void* source, size_t size,
                 ze_event_handle_t signal, uint32_t count, ze_event_handle_t* waits)
{
    require(destination != nullptr && source != nullptr, ZE_RESULT_ERROR_INVALID_NULL_POINTER);
    append(
        list,
        {.kind = command::type::copy, .destination = destination, .source = source, .size = size},
        signal, count, waits);
}

void append_region(ze_command_list_handle_t list, void* destination, const ze_copy_region_t* to,
                   uint32_t to_pitch, uint32_t /*to_slice_pitch*/, const void* source,
                   const ze_copy_region_t* from, uint32_t from_pitch, uint32_t /*from_slice_pitch*/,
                   ze_event_handle_t signal, uint32_t count, ze_event_handle_t* waits)
{
    require(destination != nullptr && source != nullptr, ZE_RESULT_ERROR_INVALID_NULL_POINTER);
    require(given(to).width == given(from).width && to->height == from->height && to->height > 0);
    require(to->depth <= 1 && from->depth <= 1, ZE_RESULT_ERROR_UNSUPPORTED_FEATURE);
    const auto origin = [](const ze_copy_region_t* region, size_t pitch) {
        return region->originX + region->originY * pitch;
    };
    append(list,
           {.kind = command::type::copy,
            .destination = static_cast<std::byte*>(destination) + origin(to, to_pitch),
            .source = static_cast<const std::byte*>(source) + origin(from, from_pitch),
            .size = to->width,
            .rows = to->height,
            .destination_pitch = to_pitch,
            .source_pitch = from_pitch},
           signal, count, waits);
}

void append_fill(ze_command_list_handle_t list, void* destination, const void* pattern,
                 size_t pattern_size, size_t size, ze_event_handle_t signal, uint32_t count,
                 ze_event_handle_t* waits)
{
    require(destination != nullptr && pattern != nullptr, ZE_RESULT_ERROR_INVALID_NULL_POINTER);
    require(std::has_single_bit(pattern_size) &&
                pattern_size <= max_pattern_size(command_list::of(list).engine.kind),
            ZE_RESULT_ERROR_INVALID_SIZE);
    const auto* bytes = static_cast<const std::byte*>(pattern);
    append(list,
           {.kind = command::type::fill,
            .destination = destination,
            .size = size,
            .pattern = {bytes, bytes + pattern_size}},
           signal, count, waits);
}

void append_launch(ze_command_list_handle_t list, ze_kernel_handle_t handle,
                   const ze_group_count_t* groups, ze_event_handle_t signal, uint32_t count,
                   ze_event_handle_t* waits)
{
    const command_list& on = command_list::of(list);
    kernel& launched = kernel::of(handle);
    enforce(on.engine.kind == engine_kind::compute, "only a compute engine runs kernels");
    enforce(&launched.owner.place == &on.place && &launched.owner.home == &on.home,
            "the module is for another device or context");
    append(list, {.kind = command::type::launch, .kernel = launched.prepare(given(groups))}, signal,
           count, waits);
}

void append_barrier(ze_command_list_handle_t list, ze_event_handle_t signal, uint32_t count,
                    ze_event_handle_t* waits)
{
    // With a wait list, a barrier promises to wait for those events alone.
    append(list, {.kind = count == 0 ? command::type::barrier : command::type::wait}, signal, count,
           waits);
}

void append_wait(ze_command_list_handle_t list, uint32_t count, ze_event_handle_t* waits)
{
    append(list, {.kind = command::type::wait}, nullptr, count, waits);
}

template <command::type Kind>
void append_on_event(ze_command_list_handle_t list, ze_event_handle_t target)
{
    event::of(target);
    append(list, {.kind = Kind}, target);
}

} // namespace

submitter::submitter(ze_context_handle_t owner, ze_device_handle_t where, uint32_t group,
                     uint32_t index)
    : in_context(owner), place(device::of(where))
{
    enforce(place.owner == home.owner, "the device belongs to another driver");
    const auto groups = place.groups();
    require(group < groups.size() && index < groups[group].queues);
    engine = {place.place, groups[group].kind, group, index, false, false, false};
}

void submitter::open(const ze_command_queue_desc_t& description, bool immediate)
{
    engine.immediate = immediate;
    engine.in_order = immediate && (description.flags & in_order_queue) != 0;
    // A root device over tiles has no second compute ring.
    engine.low_priority =
        description.priority == ZE_COMMAND_QUEUE_PRIORITY_PRIORITY_LOW && engine.device.tile >= 0;
    synchronous = description.mode == ZE_COMMAND_QUEUE_MODE_SYNCHRONOUS;
    work = back_end::make_stream(engine);
}

void submitter::resolve_operands(const command& what)
{
    for (operand* each : {&destination, &source}) {
        each->pieces.clear();
        each->garbled = false;
        each->migrates = nullptr;
    }
    for (size_t index = 0; what.kernel && index < what.kernel->facts->buffers; ++index) {
        if (const uint64_t buffer = what.kernel->arguments[index]; buffer != 0) {
            resolve_argument(home, engine.device.card, buffer, destination);
        }
    }
    if (what.destination != nullptr) {
        resolve(home, engine.device.card, what.destination,
                what.size + (what.rows - 1) * what.destination_pitch, true, destination);
    }
    if (what.source != nullptr) {
        resolve(home, engine.device.card, what.source,
                what.size + (what.rows - 1) * what.source_pitch, false, source);
    }
}

void submitter::submit(const command& what, use_count* list)
{
    resolve_operands(what);
    for (const operand* each : {&destination, &source}) {
        if (each->migrates != nullptr) {
            each->migrates->move_to_device();
        }
    }
    work->submit(what, destination, source, list);
}

void submitter::finish_if_synchronous()
{
    const ze_result_t result = synchronous ? work->wait(UINT64_MAX) : ZE_RESULT_SUCCESS;
    require(result == ZE_RESULT_SUCCESS, result);
}

void fill(ze_command_queue_dditable_t& table, ze_api_version_t version)
{
    using handle = ze_command_queue_handle_t;
    table.pfnCreate = entry<create_queue>("zeCommandQueueCreate");
    table.pfnDestroy = entry<destroy_queue>("zeCommandQueueDestroy");
    table.pfnExecuteCommandLists = entry<execute>("zeCommandQueueExecuteCommandLists");
    table.pfnSynchronize = entry<synchronize_queue>("zeCommandQueueSynchronize");
    set_newer(table, 4, version, 9,
              entry<get_ordinal<command_queue, handle>>("zeCommandQueueGetOrdinal"));
    set_newer(table, 5, version, 9,
              entry<get_index<command_queue, handle>>("zeCommandQueueGetIndex"));
}

void fill(ze_command_list_dditable_t& table, ze_api_version_t version)
{
    using handle = ze_command_list_handle_t;
    table.pfnCreate = entry<create_list>("zeCommandListCreate");
    table.pfnCreateImmediate = entry<create_immediate>("zeCommandListCreateImmediate");
    table.pfnDestroy = entry<destroy_list>("zeCommandListDestroy");
    table.pfnClose = entry<close_list>("zeCommandListClose");
    table.pfnReset = entry<reset_list>("zeCommandListReset");
    table.pfnAppendMemoryCopy = entry<append_copy>("zeCommandListAppendMemoryCopy");
    table.pfnAppendMemoryCopyRegion = entry<append_region>("zeCommandListAppendMemoryCopyRegion");
    table.pfnAppendMemoryFill = entry<append_fill>("zeCommandListAppendMemoryFill");
    table.pfnAppendLaunchKernel = entry<append_launch>("zeCommandListAppendLaunchKernel");
    table.pfnAppendBarrier = entry<append_barrier>("zeCommandListAppendBarrier");
    table.pfnAppendWaitOnEvents = entry<append_wait>("zeCommandListAppendWaitOnEvents");
    table.pfnAppendSignalEvent =
        entry<append_on_event<command::type::signal>>("zeCommandListAppendSignalEvent");
    table.pfnAppendEventReset =
        entry<append_on_event<command::type::reset>>("zeCommandListAppendEventReset");
    set_newer(table, 28, version, 6, entry<synchronize_list>("zeCommandListHostSynchronize"));
    set_newer(table, 31, version, 9,
              entry<get_ordinal<command_list, handle>>("zeCommandListGetOrdinal"));
    set_newer(table, 32, version, 9,
              entry<get_index<command_list, handle>>("zeCommandListImmediateGetIndex"));
}

} // namespace zesim
