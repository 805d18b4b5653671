// One queue of copies to one engine. It belongs to one interface, whose lock covers it.
#pragma once

#include "base/background.h"
#include "base/counters.h"
#include "base/fifo.h"

#include <memory>

namespace ucxze
{

struct engine_copy {
    engine_copy* next = nullptr;
    void* to = nullptr;
    const void* from = nullptr;
    size_t bytes = 0;     // with none, it only marks a place in the queue
    driver_result result; // set when the lane hands the copy back
};

struct engine_id {
    const device* gpu;
    engine_kind kind;
    unsigned index; // of the queue in its group

    bool operator==(const engine_id&) const = default;
};

class lane
{
public:
    using copies = fifo<engine_copy>;
    static constexpr size_t batch_size = 64;

    // With `most_batches` above zero, copies that find the engine busy are gathered into batches.
    lane(engine_id engine, size_t most_batches, counters& stats);
    lane(const lane&) = delete;
    lane& operator=(const lane&) = delete;
    ~lane();

    // Neither blocks nor throws. Copies that are done, or have failed, go to `returned`.
    void add(engine_copy& copy) { waiting_.push(copy); }
    void submit_waiting(copies& returned);
    void retire(copies& returned);
    engine_copy& take_waiting() { return waiting_.pop(); }

    size_t waiting() const { return waiting_.size(); }
    bool is_running() const { return !in_flight_.empty(); }
    // How many have to wait before they should go without more.
    size_t worth_submitting() const;

    const engine_id& engine() const { return engine_; }
    bool is_idle() const { return in_flight_.empty() && waiting_.empty(); }
    // A queue or list could not be made a moment ago.
    bool is_out_of_order() const
    {
        return retry_creation_at_ != steady::time_point{} && steady::now() < retry_creation_at_;
    }

    // How long the engine has been seen to work on oldest_copy().
    steady::duration stalled_for() const { return stalled_for_; }
    driver_result last_answer() const { return last_answer_; }
    const engine_copy& oldest_copy() const { return in_flight_.front().carried.front(); }

private:
    // One copy with an event on the immediate list, or a batch on a regular list with a fence. The
    // submission is the cost: on Intel's driver a copy in a batch takes a quarter of the host time.
    struct submission {
        submission* next = nullptr;
        event_owner event;
        list_owner list;
        fence_owner fence;
        uint32_t event_index = UINT32_MAX;
        bool is_batch = false;
        bool needs_reset = false;
        copies carried;
    };
    struct objects;

    void submit_single(submission& slot);
    void submit_batch(submission& slot);
    driver_result check_stalled(const submission& oldest);
    void recycle(submission& slot, driver_result result, copies& returned);
    void fail_everything(driver_result cause, copies& returned);
    ze_command_queue_desc_t queue_description() const;

    const engine_id engine_;
    const size_t most_batches_;
    counters& stats_;
    std::unique_ptr<objects> objects_;
    copies waiting_;
    fifo<submission> in_flight_;

    driver_result last_answer_;
    steady::time_point stalled_since_;
    steady::duration stalled_for_{};
    steady::duration next_status_check_{};
    steady::time_point retry_creation_at_;
};

} // namespace ucxze
