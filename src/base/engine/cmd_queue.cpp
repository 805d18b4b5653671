#include "base/engine/cmd_queue.h"

namespace ucxze
{
namespace
{

constexpr uint32_t most_singles = 128;
constexpr size_t most_bulk_lists = 16;

// An event query never reports a hang; only the device's status does.
constexpr auto status_interval = std::chrono::milliseconds(100);

} // namespace

// Each is made on first use, and destroyed before what it was made from.
struct cmd_queue::objects {
    queue_owner queue;
    event_pool_owner events;
    recycler<submission> singles;
    recycler<submission> batches;
    list_owner immediate;
};

cmd_queue::cmd_queue(engine_id engine, size_t most_batches, counters& stats,
                     service_threads& service)
    : engine_(engine), most_batches_(most_batches), stats_(stats), service_(service),
      objects_(std::make_unique<objects>())
{
}

cmd_queue::~cmd_queue()
{
    if (hang_check_.valid() && process_life::driver_usable()) {
        hang_check_.wait();
    }
}

size_t cmd_queue::worth_submitting() const
{
    if (most_batches_ == 0 || in_flight_.empty()) {
        return 1;
    }
    // Batches grow with the engine's backlog, so that it works while the next is gathered. On old
    // drivers a submission costs more than that gains.
    constexpr size_t first_batch = 8;
    const bool grows = engine_.gpu->driver->has_sound_immediate_lists && in_flight_.size() < 4;
    return grows ? first_batch << (in_flight_.size() - 1) : batch_size;
}

void cmd_queue::submit_waiting(fifo<command>& returned)
{
    while (!waiting_.empty()) {
        const bool is_batch = (most_batches_ > 0 && waiting_.size() > 1) ||
                              !engine_.gpu->driver->has_sound_immediate_lists;
        const size_t most_slots = !is_batch           ? most_singles
                                  : most_batches_ > 0 ? most_batches_
                                                      : most_bulk_lists;
        recycler<submission>& slots = is_batch ? objects_->batches : objects_->singles;
        if (!slots.has_spare() && slots.made() >= most_slots) {
            return;
        }
        submission& slot = slots.take();
        slot.is_batch = is_batch;
        while (!waiting_.empty() && slot.carried.size() < (is_batch ? batch_size : 1)) {
            slot.carried.push(waiting_.pop());
        }
        try {
            is_batch ? submit_batch(slot) : submit_single(slot);
            in_flight_.push(slot);
        } catch (const driver_error& failure) {
            if (is_batch ? !objects_->queue || !slot.list : !objects_->immediate) {
                retry_creation_at_ = steady::now() + std::chrono::seconds(1);
            }
            // Their state is unknown, so the next use makes new ones.
            slot.fence = {};
            slot.list = {};
            slot.event = {};
            slot.needs_reset = false;
            recycle(slot, failure.result(), returned);
        }
    }
}

ze_command_queue_desc_t cmd_queue::queue_description() const
{
    // A queue of normal priority shares one ring with the application's, and would wait behind
    // whatever those wait for. Only the compute engine has a second ring; for the others, see
    // `ring`.
    return {.stype = ZE_STRUCTURE_TYPE_COMMAND_QUEUE_DESC,
            .pNext = nullptr,
            .ordinal = engine_.gpu->group(engine_.kind)->ordinal,
            .index = engine_.index,
            .flags = 0,
            .mode = ZE_COMMAND_QUEUE_MODE_ASYNCHRONOUS,
            .priority = engine_.kind == engine_kind::compute
                            ? ZE_COMMAND_QUEUE_PRIORITY_PRIORITY_LOW
                            : ZE_COMMAND_QUEUE_PRIORITY_NORMAL};
}

void cmd_queue::submit_single(submission& slot)
{
    ze_context_handle_t context = engine_.gpu->driver->context.get();
    ze_device_handle_t gpu = engine_.gpu->handle;
    if (!objects_->immediate) {
        const ze_command_queue_desc_t description = queue_description();
        ze_command_list_handle_t list = nullptr;
        ZE_CHECK(zeCommandListCreateImmediate, context, gpu, &description, &list);
        objects_->immediate = list_owner(list);
    }
    if (slot.event_index == UINT32_MAX) {
        slot.event_index = objects_->singles.made() - 1;
    }
    if (!objects_->events) {
        const ze_event_pool_desc_t description{ZE_STRUCTURE_TYPE_EVENT_POOL_DESC, nullptr,
                                               ZE_EVENT_POOL_FLAG_HOST_VISIBLE, most_singles};
        ze_event_pool_handle_t events = nullptr;
        ZE_CHECK(zeEventPoolCreate, context, &description, 1, &gpu, &events);
        objects_->events = event_pool_owner(events);
    }
    if (!slot.event) {
        // The host scope flushes the device's caches, which makes the data visible to all.
        const ze_event_desc_t description{ZE_STRUCTURE_TYPE_EVENT_DESC, nullptr, slot.event_index,
                                          ZE_EVENT_SCOPE_FLAG_HOST, ZE_EVENT_SCOPE_FLAG_HOST};
        ze_event_handle_t event = nullptr;
        ZE_CHECK(zeEventCreate, objects_->events.get(), &description, &event);
        slot.event = event_owner(event);
    } else if (slot.needs_reset) {
        ZE_CHECK(zeEventHostReset, slot.event.get());
    }
    append(objects_->immediate.get(), slot.carried.front().work, slot.event.get());
    slot.needs_reset = true;
}

void cmd_queue::submit_batch(submission& slot)
{
    ze_context_handle_t context = engine_.gpu->driver->context.get();
    if (!objects_->queue) {
        const ze_command_queue_desc_t description = queue_description();
        ze_command_queue_handle_t queue = nullptr;
        ZE_CHECK(zeCommandQueueCreate, context, engine_.gpu->handle, &description, &queue);
        objects_->queue = queue_owner(queue);
    }
    if (!slot.list) {
        const ze_command_list_desc_t description{ZE_STRUCTURE_TYPE_COMMAND_LIST_DESC, nullptr,
                                                 queue_description().ordinal, 0};
        ze_command_list_handle_t list = nullptr;
        ZE_CHECK(zeCommandListCreate, context, engine_.gpu->handle, &description, &list);
        slot.list = list_owner(list);
        // Unlike an event inside the list, a fence also says that the list may be reset.
        const ze_fence_desc_t unsignalled{ZE_STRUCTURE_TYPE_FENCE_DESC, nullptr, 0};
        ze_fence_handle_t fence = nullptr;
        ZE_CHECK(zeFenceCreate, objects_->queue.get(), &unsignalled, &fence);
        slot.fence = fence_owner(fence);
    } else if (slot.needs_reset) {
        ZE_CHECK(zeCommandListReset, slot.list.get());
        ZE_CHECK(zeFenceReset, slot.fence.get());
    }
    ze_command_list_handle_t list = slot.list.get();
    slot.carried.for_each([list](const command& each) { append(list, each.work, nullptr); });
    ZE_CHECK(zeCommandListClose, list);
    ZE_CHECK(zeCommandQueueExecuteCommandLists, objects_->queue.get(), 1, &list, slot.fence.get());
    slot.needs_reset = true;
    if (slot.carried.size() > 1) {
        stats_.count(counter_id::batches);
    }
}

void cmd_queue::retire(fifo<command>& returned)
{
    while (!in_flight_.empty()) {
        const driver_result result = poll(in_flight_.front());
        // Only the loss of its device ends a command unseen. After any other error it may run
        // still.
        if (result.failed() && result.status() != UCS_ERR_NO_DEVICE) {
            last_answer_ = result;
            check_stalled(in_flight_.front());
            return;
        }
        stalled_since_ = {};
        stalled_for_ = {};
        if (result.failed()) {
            fail_everything(result, returned);
        } else {
            recycle(in_flight_.pop(), result, returned);
        }
    }
}

driver_result cmd_queue::poll(const submission& oldest)
{
    if (hang_check_.valid() && process_life::driver_usable()) {
        if (hang_check_.wait_for(steady::duration::zero()) != std::future_status::ready) {
            return last_answer_;
        }
        if (const driver_result found = hang_check_.get(); found.failed()) {
            return found;
        }
    }
    return oldest.is_batch ? ZE_CALL(zeFenceQueryStatus, oldest.fence.get())
                           : ZE_CALL(zeEventQueryStatus, oldest.event.get());
}

void cmd_queue::check_stalled(const submission& oldest)
{
    const steady::time_point now = steady::now();
    if (stalled_since_ == steady::time_point{}) {
        stalled_since_ = now;
        next_status_check_ = status_interval;
    }
    stalled_for_ = now - stalled_since_;
    if (stalled_for_ < next_status_check_ || hang_check_.valid()) {
        return;
    }
    next_status_check_ = stalled_for_ + status_interval;
    const driver_result status = ZE_RETRY(zeDeviceGetStatus, engine_.gpu->handle);
    if (status.status() != UCS_ERR_NO_DEVICE) {
        return;
    }
    // That covers the application's queues too, and ours may still run. Only a long wait tells.
    hang_check_ = service_.submit([&oldest, status] {
        constexpr uint64_t wait_ns = 600'000'000;
        const driver_result own =
            oldest.is_batch ? ZE_CALL(zeFenceHostSynchronize, oldest.fence.get(), wait_ns)
                            : ZE_CALL(zeEventHostSynchronize, oldest.event.get(), wait_ns);
        return own.status() == UCS_ERR_NO_DEVICE ? status : driver_result{};
    });
}

void cmd_queue::recycle(submission& slot, driver_result result, fifo<command>& returned)
{
    while (!slot.carried.empty()) {
        command& work = slot.carried.pop();
        work.result = result;
        returned.push(work);
    }
    (slot.is_batch ? objects_->batches : objects_->singles).give_back(slot);
}

void cmd_queue::fail_everything(driver_result cause, fifo<command>& returned)
{
    while (!in_flight_.empty()) {
        recycle(in_flight_.pop(), cause, returned);
    }
    objects_ = std::make_unique<objects>();
}

} // namespace ucxze
