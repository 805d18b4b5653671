// An interface's lanes. Takes a copy to an engine, and to another if that one fails it or is
// blocked.
#pragma once

#include "base/ring.h"
#include "base/transfer.h"

#include <unordered_map>

namespace ucxze
{

// The part of a transfer that one engine copies at a time.
struct engine_piece : engine_copy {
    transfer* whole = nullptr;
    engine_id engine{};
    link_class link = link_class::none;
    unsigned attempt = 0;
    driver_result first_failure{};
};

class engines
{
public:
    engines(transport user, const settings& config, counters& stats, ring_pool& rings,
            size_t most_batches);
    engines(const engines&) = delete;
    engines& operator=(const engines&) = delete;
    ~engines();

    // Says that the application may have run since the last call, and queued work of its own.
    void begin_call() { ++call_; }

    void post(engine_piece& piece);
    void submit_gathered();
    // Polls and submits what is gathered, on the lanes of `slowest` and of what is more urgent.
    void advance(urgency slowest);
    // A piece that is done, or has failed on every engine that could take it; null if none.
    engine_piece* take_finished();

    bool has_unsubmitted() const;
    bool is_idle() const;
    bool is_overdue() const;

private:
    struct tracked_lane : lane {
        tracked_lane(engine_id engine, urgency pace, size_t most_batches, counters& stats)
            : lane(engine, pace == urgency::small ? most_batches : 0, stats), pace(pace)
        {
        }
        const urgency pace;
        ring* shared_ring = nullptr; // unless nothing can be ahead of its copies
        bool is_listed = false;
        bool was_reported = false;
    };

    tracked_lane& lane_for(engine_id engine, link_class link, urgency pace);
    void post_to(tracked_lane& target, engine_piece& piece);
    void retire(urgency slowest);
    void submit(urgency slowest);
    void submit(tracked_lane& gathered);
    void report_overdue(const tracked_lane& stalled) const;

    const transport user_;
    counters& stats_;
    ring_pool& spare_rings_;
    const steady::duration timeout_;
    const bool checks_rings_;
    const size_t most_batches_;
    uint64_t call_ = 1;
    std::unordered_map<uint32_t, std::unique_ptr<ring>> rings_;
    std::unordered_map<uint32_t, tracked_lane> lanes_;
    tracked_lane* last_lane_ = nullptr;
    uint32_t last_key_ = 0;
    std::vector<tracked_lane*> busy_;
    lane::copies returned_;
};

} // namespace ucxze
