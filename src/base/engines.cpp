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

engines::engines(transport user, const settings& config, counters& stats, size_t most_batches)
    : user_(user), stats_(stats), timeout_(from_seconds(config.timeout)),
      most_batches_(most_batches)
{
}

engines::tracked_lane& engines::lane_for(engine_id engine, link_class link, urgency pace)
{
    // The two directions over PCIe overlap only on separate queues.
    const bool is_download = link == link_class::from_device && pace != urgency::blocking;
    const uint32_t key = engine.gpu->index << 16 | engine.index << 8 |
                         static_cast<unsigned>(engine.kind) << 4 |
                         static_cast<unsigned>(pace) << 1 | static_cast<unsigned>(is_download);
    if (last_lane_ == nullptr || key != last_key_) {
        last_lane_ = &lanes_.try_emplace(key, engine, pace, most_batches_, stats_).first->second;
        last_key_ = key;
    }
    return *last_lane_;
}

void engines::post_to(tracked_lane& target, engine_piece& piece)
{
    target.post(piece, returned_);
    if (!std::exchange(target.is_listed, true)) {
        busy_.push_back(&target);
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
    for (tracked_lane* busy : busy_) {
        busy->submit_waiting(returned_);
    }
}

void engines::advance(urgency slowest)
{
    std::erase_if(busy_, [&](tracked_lane* busy) {
        if (busy->pace <= slowest) {
            busy->advance(returned_);
            const bool is_overdue = busy->stalled_for() > timeout_;
            if (!std::exchange(busy->was_reported, is_overdue) && is_overdue) {
                report_overdue(*busy);
            }
        }
        busy->is_listed = !busy->is_idle();
        return !busy->is_listed;
    });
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

void engines::report_overdue(const tracked_lane& stalled) const
{
    const transfer& whole = *static_cast<const engine_piece&>(stalled.oldest_copy()).whole;
    ucs_warn("%s: a copy of %zu bytes with %s is overdue on the %s engine of %s after %.1f s (%s); "
             "still waiting (see UCX_ZE_TIMEOUT, and the kernel log for a GPU hang)",
             name_of(user_), whole.bytes, whole.peer->c_str(), name_of(stalled.engine().kind),
             stalled.engine().gpu->label().c_str(),
             std::chrono::duration<double>(stalled.stalled_for()).count(),
             stalled.last_answer().text().c_str());
}

} // namespace ucxze
