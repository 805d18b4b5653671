// Says when a copy may go to a copy engine, or a kernel to the compute engine. One interface uses
// it at a time, under its lock.
//
// All queues of a process on one copy engine share a ring. If the application has queued a wait
// there that it ends only after our transfer, a copy behind it deadlocks, and no submitted copy can
// be taken back. So an empty command goes first. Once that has passed, the ring is clear until we
// return to the application, which may then queue more.
#pragma once

#include "base/engine/cmd_queue.h"

#include <mutex>

namespace ucxze
{

class ring
{
public:
    ring(engine_id engine, counters& stats, service_threads& service)
        : markers_(engine, 0, stats, service)
    {
    }

    // `call` numbers the calls into the interface. With `may_send`, sends a marker if one is
    // needed, and waits a moment for it.
    bool is_clear(uint64_t call, bool may_send);
    // The same behind copies of our own, which a marker passes only where queues run side by side.
    // Where it does not, this is tried ever more rarely.
    bool is_clear_beside_ours(uint64_t call);
    // The marker is behind copies of our own, and so not held up yet.
    void excuse_marker() { sent_at_ = steady::now(); }
    // The marker has been held up for so long that copies should take another engine.
    bool is_blocked();

private:
    friend class ring_pool;

    // No marker is on its way.
    bool is_idle();
    // True if it passes within `longest`.
    bool send_marker(uint64_t call, steady::duration longest);

    static constexpr steady::duration shortest_wait = std::chrono::microseconds(50);

    cmd_queue markers_;
    command marker_;
    uint64_t sent_in_call_ = 0;
    steady::time_point sent_at_;
    bool is_blocked_ = false;
    bool is_behind_ours_ = false;
    back_off tries_beside_ours_;
    steady::time_point long_blocked_at_;
    steady::duration wait_ = shortest_wait;
};

// Keeps rings between their users, since a marker may be held up for longer than an interface or a
// probe lasts. Any thread may call.
class ring_pool
{
public:
    ring_pool(counters& stats, service_threads& service) : stats_(stats), service_(service) {}

    std::unique_ptr<ring> take(engine_id engine);
    void give_back(std::unique_ptr<ring> used);
    // Waits a moment for markers. False if one is held up: the pool must then be abandoned.
    bool drain();

private:
    counters& stats_;
    service_threads& service_;
    std::mutex mutex_;
    std::vector<std::unique_ptr<ring>> spare_;
};

} // namespace ucxze
