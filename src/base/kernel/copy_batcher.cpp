#include "base/kernel/copy_batcher.h"

namespace ucxze
{
namespace
{

using namespace std::chrono_literals;

constexpr size_t most_launches = 16;

listed_copy as_listed(const copy_batcher::copy& work)
{
    if (const auto* plain = std::get_if<plain_copy>(&work.work)) {
        return {static_cast<std::byte*>(plain->to), static_cast<const std::byte*>(plain->from),
                work.to_allocation, work.from_allocation, plain->bytes};
    }
    const auto& region = std::get<region_copy>(work.work);
    return {static_cast<std::byte*>(region.to),
            static_cast<const std::byte*>(region.from),
            work.to_allocation,
            work.from_allocation,
            region.width,
            region.rows,
            region.to_pitch,
            region.from_pitch};
}

} // namespace

// The copies on one device that a kernel could make.
struct copy_batcher::batch {
    batch(const device& gpu, const batcher_resources& shared)
        : gpu(gpu), kernels(gpu, shared, shared.modules)
    {
    }

    ze_kernel_handle_t kernel()
    {
        return kernels.find(module_kind::copies, copy_list::kernel_name);
    }

    const device& gpu;
    device_kernels kernels;
    fifo<copy> held;
    kernel_estimate of_held{};
    kernel_estimate of_all{}; // held or submitted
    size_t on_compute = 0;    // submitted there, alone or in a launch
    steady::time_point stalled_since;

    // A burst lasts until no copy is left. If one was worth a launch, the next is gathered from its
    // first copy on; otherwise copies go at once until they are.
    bool gathers = false;
    bool is_burst_worth_it = false;
};

copy_batcher::copy_batcher(transport user, const batcher_resources& shared, size_t most_batches)
    : shared_(shared), launch_cost_(launch_cost(shared.config)),
      engines_(user, shared, most_batches)
{
}

copy_batcher::~copy_batcher() = default;

copy_batcher::batch& copy_batcher::batch_of(const device& gpu)
{
    if (batches_.size() <= gpu.index) {
        batches_.resize(gpu.index + 1);
    }
    std::unique_ptr<batch>& known = batches_[gpu.index];
    if (!known) {
        known = std::make_unique<batch>(gpu, shared_);
    }
    return *known;
}

bool copy_batcher::is_worth_a_launch(const device& gpu, const route_cost& cost, size_t bytes,
                                     size_t rows)
{
    return estimate_kernel(cost, bytes, rows).saved > launch_cost_ &&
           batch_of(gpu).kernel() != nullptr;
}

void copy_batcher::post(copy& work, const route_cost& cost)
{
    work.part_of = nullptr;
    if (work.to_allocation == nullptr || work.from_allocation == nullptr) {
        return engines_.post(work);
    }
    const listed_copy shape = as_listed(work);
    work.estimate = estimate_kernel(cost, shape.width * shape.rows, shape.rows);
    if (work.estimate.saved == 0ns || !copy_list::can_take(shape.width, shape.rows)) {
        return engines_.post(work);
    }
    batch& on = batch_of(*work.engine.gpu);
    if (work.pace == urgency::blocking) {
        return post_blocking(on, work);
    }
    work.part_of = &on;
    on.of_all += work.estimate;
    if (on.of_all.saved > launch_cost_) {
        on.is_burst_worth_it = true;
        on.gathers = on.gathers || on.kernel() != nullptr;
    }
    on.gathers ? hold(on, work) : post_alone(work);
}

void copy_batcher::post_blocking(batch& on, copy& work)
{
    launch* const made = work.estimate.saved > launch_cost_ && on.on_compute == 0 &&
                                 on.kernel() != nullptr && on.kernels.may_launch(call_)
                             ? begin_launch(on)
                             : nullptr;
    if (made == nullptr) {
        return engines_.post(work);
    }
    made->list.add(as_listed(work));
    made->carried.push(work);
    post_launch(*made);
}

void copy_batcher::hold(batch& on, copy& work)
{
    on.held.push(work);
    on.of_held += work.estimate;
    ++held_count_;
    // Where the caller goes on posting, the device should work meanwhile.
    constexpr size_t most_held = 512;
    if (on.of_held.moving < 4 * launch_cost_ && on.held.size() < most_held) {
        return;
    }
    if (on.held.size() % cmd_queue::batch_size == 0) {
        advance(urgency::bulk);
    } else if (on.on_compute == 0) {
        submit(on, true);
    }
}

copy_batcher::copy& copy_batcher::take_held(batch& on)
{
    copy& work = on.held.pop();
    on.of_held -= work.estimate;
    --held_count_;
    return work;
}

void copy_batcher::submit(batch& on, bool may_wait_for_more)
{
    if (on.of_held.saved <= launch_cost_) {
        // More may come while earlier ones are under way.
        const bool has_submitted = on.of_all.saved > on.of_held.saved;
        if (!may_wait_for_more || !has_submitted || is_stalled(on)) {
            post_held_alone(on, false);
        }
    } else if (on.on_compute == 0 && on.kernels.may_launch(call_)) {
        launch_held(on);
    } else if (on.on_compute == 0 || is_stalled(on)) { // no marker could pass our own work
        post_held_alone(on, true);
    }
}

// Whether what is submitted takes so long that something else must be in its way.
bool copy_batcher::is_stalled(batch& on)
{
    const steady::time_point now = steady::now();
    if (on.stalled_since == steady::time_point{}) {
        on.stalled_since = now;
    }
    return now - on.stalled_since > 1ms + 4 * (on.of_all.moving - on.of_held.moving);
}

void copy_batcher::post_alone(copy& work)
{
    work.is_on_compute = work.engine.kind == engine_kind::compute;
    if (work.part_of != nullptr && work.is_on_compute) {
        ++work.part_of->on_compute;
    }
    engines_.post(work);
}

void copy_batcher::post_held_alone(batch& on, bool avoids_compute)
{
    const bool has_choice =
        on.gpu.group(engine_kind::copy) && shared_.config.engine != engine_choice::compute;
    if (avoids_compute) {
        shared_.stats.count(counter_id::kernel_detours, on.held.size());
    }
    while (!on.held.empty()) {
        copy& work = take_held(on);
        if (avoids_compute && has_choice) {
            work.engine = {&on.gpu, engine_kind::copy, 0};
        }
        post_alone(work);
    }
    engines_.submit_gathered();
}

// Null for want of memory.
copy_batcher::launch* copy_batcher::begin_launch(batch& on)
{
    block table;
    try {
        table = shared_.pools.pool_for(memory_kind::pinned, on.gpu).acquire(copy_list::table_size);
    } catch (const driver_error& failure) {
        on.kernels.note_launch(failure.result());
        return nullptr;
    }
    launch& made = launches_.take();
    made.part_of = &on;
    made.table = std::move(table);
    made.list.begin(made.table.get());
    return &made;
}

void copy_batcher::post_launch(launch& made)
{
    const copy& first = made.carried.front();
    made.work = made.list.launch(made.part_of->kernel());
    made.engine = {&made.part_of->gpu, engine_kind::compute, 0};
    made.pace = first.pace == urgency::blocking ? urgency::blocking : urgency::bulk;
    made.may_repeat = false; // its copies are repeated one by one, so that each has its own result
    made.peer = first.peer;
    made.operation_bytes = first.operation_bytes;
    shared_.stats.count(counter_id::kernel_launches);
    shared_.stats.count(counter_id::kernel_copies, made.carried.size());
    engines_.post(made);
}

void copy_batcher::launch_held(batch& on)
{
    for (size_t count = 0; count < most_launches && !on.held.empty(); ++count) {
        launch* const made = begin_launch(on);
        if (made == nullptr) {
            return post_held_alone(on, false);
        }
        while (!on.held.empty() && made->list.add(as_listed(on.held.front()))) {
            copy& work = take_held(on);
            work.is_on_compute = true;
            made->carried.push(work);
        }
        on.on_compute += made->carried.size();
        post_launch(*made);
    }
}

void copy_batcher::submit_gathered()
{
    engines_.submit_gathered();
    for (size_t index = 0; held_count_ > 0 && index < batches_.size(); ++index) {
        if (batches_[index] && !batches_[index]->held.empty()) {
            submit(*batches_[index], false);
        }
    }
}

void copy_batcher::advance(urgency slowest)
{
    engines_.advance(slowest);
    if (held_count_ == 0 || slowest == urgency::blocking) {
        return;
    }
    collect();
    for (const std::unique_ptr<batch>& each : batches_) {
        if (each && !each->held.empty()) {
            submit(*each, true);
        }
    }
}

copy_batcher::copy* copy_batcher::take_finished()
{
    if (finished_.empty()) {
        collect();
    }
    return finished_.empty() ? nullptr : &finished_.pop();
}

void copy_batcher::collect()
{
    while (command* const returned = engines_.take_finished()) {
        std::holds_alternative<kernel_launch>(returned->work)
            ? end_launch(static_cast<launch&>(*returned))
            : end(static_cast<copy&>(*returned));
    }
}

void copy_batcher::end_launch(launch& ended)
{
    batch& on = *ended.part_of;
    on.kernels.note_launch(ended.result);
    const bool has_failed = ended.result.failed();
    while (!ended.carried.empty()) {
        copy& work = ended.carried.pop();
        work.result = {};
        if (has_failed) {
            on.on_compute -= work.part_of != nullptr ? 1 : 0;
            post_alone(work);
        } else {
            end(work);
        }
    }
    ended.table = {};
    launches_.give_back(ended);
}

void copy_batcher::end(copy& ended)
{
    if (batch* const on = ended.part_of) {
        on->of_all -= ended.estimate;
        on->on_compute -= ended.is_on_compute ? 1 : 0;
        if (ended.is_on_compute || on->on_compute == 0) {
            on->stalled_since = {};
        }
        if (on->of_all.saved == 0ns) {
            on->gathers = std::exchange(on->is_burst_worth_it, false) && on->gathers;
        }
    }
    finished_.push(ended);
}

} // namespace ucxze
