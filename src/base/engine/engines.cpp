#include "base/engine/engines.h"

#include "base/util/log.h"

#include <algorithm>

namespace ucxze
{
namespace
{

constexpr unsigned most_attempts = 3;

// The same engine if no other could do the work.
engine_id other_engine(const command& work)
{
    const engine_id& engine = work.engine;
    const engine_kind other =
        engine.kind == engine_kind::copy ? engine_kind::compute : engine_kind::copy;
    return engine.gpu->group(other) && !std::holds_alternative<kernel_launch>(work.work)
               ? engine_id{engine.gpu, other, 0}
               : engine;
}

} // namespace

engines::engines(transport user, const engine_resources& shared, size_t most_batches)
    : user_(user), shared_(shared), timeout_(from_seconds(shared.config.timeout)),
      most_batches_(most_batches)
{
}

engines::~engines()
{
    for (auto& [key, used] : rings_) {
        shared_.rings.give_back(std::move(used));
    }
}

engines::tracked_queue& engines::queue_for(engine_id engine, link_class link, urgency pace)
{
    // The two directions over PCIe overlap only on separate queues.
    const bool is_download = link == link_class::from_device && pace != urgency::blocking;
    const uint32_t ring_key =
        engine.gpu->index << 16 | engine.index << 8 | static_cast<unsigned>(engine.kind) << 4;
    const uint32_t key =
        ring_key | static_cast<unsigned>(pace) << 1 | static_cast<unsigned>(is_download);
    if (last_queue_ == nullptr || key != last_key_) {
        const auto [found, is_new] = queues_.try_emplace(key, engine, pace, most_batches_, shared_);
        last_queue_ = &found->second;
        last_key_ = key;
        if (is_new && shared_.config.ring_check != 0 && engine.kind != engine_kind::compute &&
            engine.gpu->group(engine_kind::compute)) {
            if (!rings_.contains(ring_key)) {
                rings_.emplace(ring_key, shared_.rings.take(engine));
            }
            last_queue_->shared_ring = rings_.at(ring_key).get();
        }
    }
    return *last_queue_;
}

void engines::post_to(tracked_queue& target, command& work)
{
    target.add(work);
    if (!std::exchange(target.is_listed, true)) {
        busy_.push_back(&target);
    }
    if (target.waiting() % cmd_queue::batch_size == 0) {
        advance(urgency::bulk); // recycles for a caller that posts without progress
    } else if (target.waiting() >= target.worth_submitting()) {
        submit(target);
    }
}

void engines::submit(tracked_queue& gathered)
{
    if (gathered.waiting() == 0) {
        return;
    }
    ring* const shared = gathered.shared_ring;
    if (shared == nullptr) {
        return gathered.submit_waiting(returned_);
    }
    // A marker behind our own copies would mostly pass only after this call, unless the caller
    // waits.
    const bool is_behind_ours = gathered.pace != urgency::blocking &&
                                std::ranges::any_of(busy_, [shared](const auto* other) {
                                    return other->shared_ring == shared && other->running() > 0;
                                });
    // Large copies are worth a try when their queue is about to run dry: the two directions
    // overlap.
    const bool is_worth_a_try =
        is_behind_ours && gathered.pace == urgency::bulk && gathered.running() < 2;
    if (shared->is_clear(call_, !is_behind_ours) ||
        (is_worth_a_try && shared->is_clear_beside_ours(call_))) {
        gathered.submit_waiting(returned_);
    } else if (is_behind_ours) {
        shared->excuse_marker();
    } else if (shared->is_blocked()) {
        ucs_debug(
            "ucx-ze: other work blocks the %s engine of %s, so %zu copies take its compute engine",
            name_of(gathered.engine().kind), gathered.engine().gpu->name.c_str(),
            gathered.waiting());
        tracked_queue& detour = queue_for({gathered.engine().gpu, engine_kind::compute, 0},
                                          link_class::none, gathered.pace);
        while (gathered.waiting() > 0) {
            shared_.stats.count(counter_id::ring_detours);
            detour.add(gathered.take_waiting());
        }
        if (!std::exchange(detour.is_listed, true)) {
            busy_.push_back(&detour);
        }
        detour.submit_waiting(returned_);
    }
}

void engines::post(command& work, std::span<command* const> after)
{
    ucs_assert(work.engine.kind == engine_kind::compute ||
               !std::holds_alternative<kernel_launch>(work.work));
    work.attempt = 0;
    work.result = {};
    // The order is kept here: a wait on the engine would hold up all that share its ring.
    work.waits_for = after.size();
    for (command* earlier : after) {
        ucs_assert(earlier->dependent == nullptr);
        earlier->dependent = &work;
    }
    if (after.empty()) {
        start(work);
    }
}

void engines::start(command& work)
{
    // In a batch, a neighbour's fault would fail it.
    const urgency pace =
        !work.may_repeat && work.pace == urgency::small ? urgency::bulk : work.pace;
    tracked_queue& preferred = queue_for(work.engine, work.link, pace);
    post_to(preferred.is_out_of_order() ? queue_for(other_engine(work), work.link, pace)
                                        : preferred,
            work);
}

void engines::submit_gathered()
{
    submit(urgency::bulk);
}

void engines::submit(urgency slowest)
{
    // A detour may add a queue.
    for (size_t index = 0; index < busy_.size(); ++index) {
        if (busy_[index]->pace <= slowest) {
            submit(*busy_[index]);
        }
    }
}

void engines::retire(urgency slowest)
{
    std::erase_if(busy_, [&](tracked_queue* busy) {
        if (busy->pace <= slowest) {
            busy->retire(returned_);
            const bool is_overdue = busy->stalled_for() > timeout_;
            if (!std::exchange(busy->was_reported, is_overdue) && is_overdue) {
                report_overdue(*busy);
            }
        }
        busy->is_listed = !busy->is_idle();
        return !busy->is_listed;
    });
}

void engines::advance(urgency slowest)
{
    // All queues retire before any submits, so that none takes a ring that another waits for.
    retire(slowest);
    submit(slowest);
}

command* engines::take_finished()
{
    while (!returned_.empty()) {
        command& work = returned_.pop();
        if (work.result.failed() && retry(work)) {
            continue;
        }
        if (!work.result.failed() && work.attempt > 0) {
            shared_.stats.fall_back(
                counter_id::fallback_engine,
                format("ucx-ze: a copy was retried after the %s engine of %s failed it: "
                       "%s; UCX_ZE_ENGINE chooses the engine",
                       name_of(work.engine.kind), work.engine.gpu->label().c_str(),
                       work.first_failure.text().c_str()));
        }
        if (work.dependent != nullptr) {
            release_dependent(work);
        }
        return &work;
    }
    return nullptr;
}

// False if the failure stands.
bool engines::retry(command& failed)
{
    if (failed.attempt == 0) {
        failed.first_failure = failed.result;
    }
    if (!failed.may_repeat || ++failed.attempt >= most_attempts) {
        failed.result = failed.first_failure;
        return false;
    }
    // Outside a batch, where one bad command fails its neighbours.
    const urgency pace = failed.pace == urgency::blocking ? urgency::blocking : urgency::bulk;
    post_to(
        queue_for(failed.attempt == 1 ? other_engine(failed) : failed.engine, failed.link, pace),
        failed);
    return true;
}

void engines::release_dependent(command& finished)
{
    command& later = *std::exchange(finished.dependent, nullptr);
    if (finished.result.failed()) {
        later.result = later.first_failure = finished.result;
        later.attempt = most_attempts;
    }
    if (--later.waits_for == 0) {
        later.result.failed() ? returned_.push(later) : start(later);
    }
}

bool engines::is_overdue() const
{
    return std::ranges::any_of(busy_, &tracked_queue::was_reported);
}

bool engines::has_unsubmitted() const
{
    return std::ranges::any_of(busy_,
                               [](const tracked_queue* busy) { return busy->waiting() > 0; });
}

bool engines::is_idle() const
{
    return std::ranges::all_of(busy_, &tracked_queue::is_idle);
}

void engines::report_overdue(const tracked_queue& stalled) const
{
    const command& oldest = stalled.oldest_command();
    if (oldest.peer == nullptr) {
        return; // a probe, which says so itself
    }
    ucs_warn("%s: a copy of %zu bytes with %s is overdue on the %s engine of %s after %.1f s (%s); "
             "still waiting (see UCX_ZE_TIMEOUT, and the kernel log for a GPU hang)",
             name_of(user_), oldest.operation_bytes, oldest.peer->c_str(),
             name_of(stalled.engine().kind), stalled.engine().gpu->label().c_str(),
             std::chrono::duration<double>(stalled.stalled_for()).count(),
             stalled.last_answer().text().c_str());
}

} // namespace ucxze
