// An interface's transfers, from post to completion.
//
// Its methods are for the thread that owns the interface at the time. The lock is shared with the
// timers' thread, which moves copies on for a worker that sleeps or is not progressed. Completions
// are called only in deliver_one(), with no lock held.
#pragma once

#include "base/transfer/op_queues.h"
#include "base/transfer/transfer_path.h"
#include "base/transfer/wakeup.h"
#include "base/util/spin_lock.h"

namespace ucxze
{

class scheduler
{
public:
    scheduler(transport user, const transfer_resources& shared, size_t most_batches);
    scheduler(const scheduler&) = delete;
    scheduler& operator=(const scheduler&) = delete;

    ep_queue& open_queue(std::string peer);
    // Its outstanding operations still complete.
    void close_queue(ep_queue& closing);

    // While set, the application cannot run between our calls, so one look at a ring serves them
    // all.
    void set_in_one_call(bool is_set);

    // UCS_OK if it is done already, else UCS_INPROGRESS. There is no limit on how many.
    ucs_status_t post(ep_queue& on, copy_request&& request, completion on_end);
    // Returns when it is done.
    ucs_status_t run(ep_queue& on, copy_request&& request);

    // A null queue stands for all of them.
    ucs_status_t flush(ep_queue* on, completion on_end);
    void fence(ep_queue* on);

    // Takes no lock.
    bool has_work() const { return has_work_.load(std::memory_order_relaxed); }
    // Submits what is gathered and polls the engines. Returns how many operations ended.
    unsigned poll();
    // Calls the oldest completion that is due, which may post, flush and close queues. False if
    // there is none.
    bool deliver_one();

    // Has the eventfd signalled when an operation ends. UCS_ERR_BUSY if the caller should not sleep
    // yet.
    ucs_status_t arm(int event_fd);

    // Waits for the engines. False if one is overdue: the scheduler must then be abandoned.
    bool drain();

private:
    class call;

    bool admit(operation& copy);
    bool start(operation& copy);
    void advance(urgency slowest);
    void settle();
    void end(operation& copy);
    void report_failure(const operation& copy);
    void poll_for_worker();

    const transport user_;
    spin_lock mutex_;
    std::atomic<bool> has_work_{false};

    op_queues queues_;
    transfer_path path_;
    fifo<transfer> finished_;
    // Outstanding copies of migrating memory. While there are any, only the worker's own thread
    // moves copies on: the application could move that memory under any other.
    size_t migrating_copies_ = 0;
    unsigned ended_count_ = 0;
    bool is_in_one_call_ = false;
    std::string last_error_;
    wakeup wakeup_; // last, so that its polls end first
};

} // namespace ucxze
