// A set of command queues. Takes a command to its engine, and to another if that one fails it or is
// blocked. It belongs to one interface or probe, whose lock covers it, and waits only for a
// ring's marker.
#pragma once

#include "base/engine/ring.h"

#include <unordered_map>

namespace ucxze
{

// What every `engines` of a process shares.
struct engine_resources {
    const settings& config;
    counters& stats;
    service_threads& service;
    ring_pool& rings;
};

class engines
{
public:
    engines(transport user, const engine_resources& shared, size_t most_batches);
    engines(const engines&) = delete;
    engines& operator=(const engines&) = delete;
    ~engines();

    // Says that the application may have run since the last call, and queued work of its own.
    void begin_call() { ++call_; }

    // Commands run in any order, but for those in `after`: posted, not yet taken back, and waited
    // for by no other. If one of them fails, this one fails too and does not run.
    void post(command& work, std::span<command* const> after = {});
    void submit_gathered();
    // Polls and submits what is gathered, on the queues of `slowest` and of what is more urgent.
    void advance(urgency slowest);
    // A command that is done, or has failed on every engine that could take it; null if none.
    command* take_finished();

    bool has_unsubmitted() const;
    bool is_idle() const;
    bool is_overdue() const;

private:
    struct tracked_queue : cmd_queue {
        tracked_queue(engine_id engine, urgency pace, size_t most_batches,
                      const engine_resources& shared)
            : cmd_queue(engine, pace == urgency::small ? most_batches : 0, shared.stats,
                        shared.service),
              pace(pace)
        {
        }
        const urgency pace;
        ring* shared_ring = nullptr; // unless nothing can be ahead of its commands
        bool is_listed = false;
        bool was_reported = false;
    };

    tracked_queue& queue_for(engine_id engine, link_class link, urgency pace);
    void start(command& work);
    void post_to(tracked_queue& target, command& work);
    bool retry(command& failed);
    void release_dependent(command& finished);
    void retire(urgency slowest);
    void submit(urgency slowest);
    void submit(tracked_queue& gathered);
    void report_overdue(const tracked_queue& stalled) const;

    const transport user_;
    const engine_resources shared_;
    const steady::duration timeout_;
    const size_t most_batches_;
    uint64_t call_ = 1;
    std::unordered_map<uint32_t, std::unique_ptr<ring>> rings_;
    std::unordered_map<uint32_t, tracked_queue> queues_;
    tracked_queue* last_queue_ = nullptr;
    uint32_t last_key_ = 0;
    std::vector<tracked_queue*> busy_;
    fifo<command> returned_;
};

} // namespace ucxze
