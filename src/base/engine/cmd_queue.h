// One queue of commands to one engine. It belongs to one interface or probe, whose lock covers it.
#pragma once

#include "base/engine/command.h"
#include "base/util/fifo.h"
#include "base/util/service_threads.h"

#include <memory>

namespace ucxze
{

class cmd_queue
{
public:
    static constexpr size_t batch_size = 64;

    // With `most_batches` above zero, commands that find the engine busy are gathered into batches.
    cmd_queue(engine_id engine, size_t most_batches, counters& stats, service_threads& service);
    cmd_queue(const cmd_queue&) = delete;
    cmd_queue& operator=(const cmd_queue&) = delete;
    ~cmd_queue();

    // Neither blocks nor throws. Commands that are done, or have failed, go to `returned`.
    void add(command& work) { waiting_.push(work); }
    void submit_waiting(fifo<command>& returned);
    void retire(fifo<command>& returned);
    command& take_waiting() { return waiting_.pop(); }

    size_t waiting() const { return waiting_.size(); }
    size_t running() const { return in_flight_.size(); } // submissions
    // How many have to wait before they should go without more.
    size_t worth_submitting() const;

    const engine_id& engine() const { return engine_; }
    bool is_idle() const { return in_flight_.empty() && waiting_.empty(); }
    // A queue or list could not be made a moment ago.
    bool is_out_of_order() const
    {
        return retry_creation_at_ != steady::time_point{} && steady::now() < retry_creation_at_;
    }

    // How long the engine has been seen to work on oldest_command().
    steady::duration stalled_for() const { return stalled_for_; }
    driver_result last_answer() const { return last_answer_; }
    const command& oldest_command() const { return in_flight_.front().carried.front(); }

private:
    // One command with an event on the immediate list, or a batch on a regular list with a fence.
    // The submission is the cost: on Intel's driver a copy in a batch takes a quarter of the host
    // time.
    struct submission {
        submission* next = nullptr;
        event_owner event;
        list_owner list;
        fence_owner fence;
        uint32_t event_index = UINT32_MAX;
        bool is_batch = false;
        bool needs_reset = false;
        fifo<command> carried;
    };
    struct objects;

    void submit_single(submission& slot);
    void submit_batch(submission& slot);
    void check_stalled(const submission& oldest);
    driver_result poll(const submission& oldest);
    void recycle(submission& slot, driver_result result, fifo<command>& returned);
    void fail_everything(driver_result cause, fifo<command>& returned);
    ze_command_queue_desc_t queue_description() const;

    const engine_id engine_;
    const size_t most_batches_;
    counters& stats_;
    service_threads& service_;
    std::unique_ptr<objects> objects_;
    fifo<command> waiting_;
    fifo<submission> in_flight_;

    driver_result last_answer_;
    steady::time_point stalled_since_;
    steady::duration stalled_for_{};
    steady::duration next_status_check_{};
    steady::time_point retry_creation_at_;
    std::future<driver_result> hang_check_; // of the oldest submission
};

} // namespace ucxze
