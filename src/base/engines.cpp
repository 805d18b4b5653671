#include "base/engines.h"

#include <ucs/debug/log_def.h>

#include <algorithm>

namespace ucxze
{
namespace
{

// The same engine if the device has no other.
engine_id other_engine(const engine_id& engine)
{
    const engine_kind other =
        engine.kind == engine_kind::copy ? engine_kind::compute : engine_kind::copy;
    return engine.gpu->group(other) ? engine_id{engine.gpu, other, 0} : engine;
}

} // namespace

engines::engines(transport user, const settings& config, counters& stats, ring_pool& rings,
                 size_t most_batches)
    : user_(user), stats_(stats), spare_rings_(rings), timeout_(from_seconds(config.timeout)),
      checks_rings_(config.ring_check != 0), most_batches_(most_batches)
{
}

engines::~engines()
{
    for (auto& [key, used] : rings_) {
        spare_rings_.give_back(std::move(used));
    }
}

engines::tracked_lane& engines::lane_for(engine_id engine, link_class link, urgency pace)
{
    // The two directions over PCIe overlap only on separate queues.
    const bool is_download = link == link_class::from_device && pace != urgency::blocking;
    const uint32_t ring_key =
        engine.gpu->index << 16 | engine.index << 8 | static_cast<unsigned>(engine.kind) << 4;
    const uint32_t key =
        ring_key | static_cast<unsigned>(pace) << 1 | static_cast<unsigned>(is_download);
    if (last_lane_ == nullptr || key != last_key_) {
        const auto [found, is_new] = lanes_.try_emplace(key, engine, pace, most_batches_, stats_);
        last_lane_ = &found->second;
        last_key_ = key;
        if (is_new && checks_rings_ && engine.kind != engine_kind::compute &&
            engine.gpu->group(engine_kind::compute)) {
            if (!rings_.contains(ring_key)) {
                rings_.emplace(ring_key, spare_rings_.take(engine));
            }
            last_lane_->shared_ring = rings_.at(ring_key).get();
        }
    }
    return *last_lane_;
}

void engines::post_to(tracked_lane& target, engine_piece& piece)
{
    target.add(piece);
    if (!std::exchange(target.is_listed, true)) {
        busy_.push_back(&target);
    }
    if (target.waiting() % lane::batch_size == 0) {
        advance(urgency::bulk); // recycles for a caller that posts without progress
    } else if (target.waiting() >= target.worth_submitting()) {
        submit(target);
    }
}

void engines::submit(tracked_lane& gathered)
{
    if (gathered.waiting() == 0) {
        return;
    }
    // A marker behind our own copies would pass only after this call, unless the caller waits.
    ring* const shared = gathered.shared_ring;
    const auto runs_there = [shared](const tracked_lane* other) {
        return other->shared_ring == shared && other->is_running();
    };
    if (shared == nullptr || shared->is_clear(call_, gathered.pace == urgency::blocking ||
                                                         std::ranges::none_of(busy_, runs_there))) {
        gathered.submit_waiting(returned_);
    } else if (shared->is_blocked()) {
        tracked_lane& detour = lane_for({gathered.engine().gpu, engine_kind::compute, 0},
                                        link_class::none, gathered.pace);
        while (gathered.waiting() > 0) {
            stats_.count(event::ring_detours);
            detour.add(gathered.take_waiting());
        }
        if (!std::exchange(detour.is_listed, true)) {
            busy_.push_back(&detour);
        }
        detour.submit_waiting(returned_);
    }
}

void engines::post(engine_piece& piece)
{
    piece.attempt = 0;
    tracked_lane& preferred = lane_for(piece.engine, piece.link, piece.whole->pace);
    post_to(preferred.is_out_of_order()
                ? lane_for(other_engine(piece.engine), piece.link, piece.whole->pace)
                : preferred,
            piece);
}

void engines::submit_gathered()
{
    submit(urgency::bulk);
}

void engines::submit(urgency slowest)
{
    // A detour may add a lane.
    for (size_t index = 0; index < busy_.size(); ++index) {
        if (busy_[index]->pace <= slowest) {
            submit(*busy_[index]);
        }
    }
}

void engines::retire(urgency slowest)
{
    std::erase_if(busy_, [&](tracked_lane* busy) {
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
    // All lanes retire before any submits, so that none takes a ring that another waits for.
    retire(slowest);
    submit(slowest);
}

engine_piece* engines::take_finished()
{
    constexpr unsigned most_attempts = 3;
    while (!returned_.empty()) {
        auto& piece = static_cast<engine_piece&>(returned_.pop());
        if (!piece.result.failed()) {
            if (piece.attempt > 0) {
                stats_.fall_back(
                    event::fallback_engine,
                    format("ucx-ze: a copy was retried after the %s engine of %s failed it: "
                           "%s; UCX_ZE_ENGINE chooses the engine",
                           name_of(piece.engine.kind), piece.engine.gpu->label().c_str(),
                           piece.first_failure.text().c_str()));
            }
            return &piece;
        }
        if (piece.attempt == 0) {
            piece.first_failure = piece.result;
        }
        if (++piece.attempt == most_attempts) {
            piece.result = piece.first_failure;
            return &piece;
        }
        // Outside a batch, where one bad copy fails its neighbours.
        const urgency pace = piece.whole->is_blocking ? urgency::blocking : urgency::bulk;
        post_to(lane_for(piece.attempt == 1 ? other_engine(piece.engine) : piece.engine, piece.link,
                         pace),
                piece);
    }
    return nullptr;
}

bool engines::is_overdue() const
{
    return std::ranges::any_of(busy_, &tracked_lane::was_reported);
}

bool engines::has_unsubmitted() const
{
    return std::ranges::any_of(busy_, [](const tracked_lane* busy) { return busy->waiting() > 0; });
}

bool engines::is_idle() const
{
    return std::ranges::all_of(busy_, &tracked_lane::is_idle);
}

void engines::report_overdue(const tracked_lane& stalled) const
{
    const transfer& whole = *static_cast<const engine_piece&>(stalled.oldest_copy()).whole;
    if (whole.peer == nullptr) {
        return; // a probe, which says so itself
    }
    ucs_warn("%s: a copy of %zu bytes with %s is overdue on the %s engine of %s after %.1f s (%s); "
             "still waiting (see UCX_ZE_TIMEOUT, and the kernel log for a GPU hang)",
             name_of(user_), whole.bytes, whole.peer->c_str(), name_of(stalled.engine().kind),
             stalled.engine().gpu->label().c_str(),
             std::chrono::duration<double>(stalled.stalled_for()).count(),
             stalled.last_answer().text().c_str());
}

} // namespace ucxze
