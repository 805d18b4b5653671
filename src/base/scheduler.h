// An interface's operations: their order, flushes, fences and completions.
//
// Engines finish copies in any order, so all ordering is kept here, on the host. The lock is shared
// with the async thread, which moves copies on for a worker that sleeps or is not progressed.
// Completion callbacks run only in progress(), with no lock held.
#pragma once

#include "base/relayed_transfers.h"
#include "base/spin_lock.h"

#include <ucs/datastruct/list.h>
#include <uct/api/uct.h>

#include <list>

namespace ucxze
{

inline void complete(uct_completion_t& completion, ucs_status_t status)
{
    uct_completion_update_status(&completion, status);
    if (--completion.count == 0) {
        completion.func(&completion);
    }
}

class scheduler
{
public:
    // The operations of one endpoint.
    struct stream;

    scheduler(transport user, std::shared_ptr<runtime> host, size_t most_batches);
    scheduler(const scheduler&) = delete;
    scheduler& operator=(const scheduler&) = delete;
    ~scheduler();

    stream& open_stream(std::string peer);
    // Its outstanding operations still complete.
    void close_stream(stream& closing);

    // UCS_OK if it is done already, else UCS_INPROGRESS. There is no limit on how many.
    ucs_status_t post(stream& on, copy_request&& request, uct_completion_t* completion);
    // Returns when it is done.
    ucs_status_t run(stream& on, copy_request&& request);

    // A null stream stands for all of them.
    ucs_status_t flush(stream* on, uct_completion_t* completion);
    ucs_status_t fence(stream* on);

    bool has_work() const { return has_work_.load(std::memory_order_relaxed); }
    // Submits what is gathered and polls the engines. Returns how many operations ended.
    unsigned poll();
    // Counts down the completions of the oldest ended operations, at most `most`, and stops after
    // one callback, which may post, flush and close streams. Returns how many it counted down.
    size_t deliver(size_t most);

    int event_fd();
    ucs_status_t arm();

    // Waits for the engines. False if one is overdue: the scheduler must then be abandoned.
    bool drain();

private:
    struct operation;

    // The order within a stream, or across all of them.
    struct ordering {
        ordering() { ucs_list_head_init(&outstanding); }
        ucs_list_link_t outstanding; // copies, oldest first
        uint64_t fence = 0;          // copies before this one precede all that are posted from now
        fifo<operation> flushes;
    };

    operation& new_operation(stream* on, uct_completion_t* completion);
    void recycle(operation& done);
    void erase_if_done(stream& closing);
    bool admit(operation& copy);
    bool may_start(const operation& copy) const;
    bool start(operation& copy);
    void end(operation& copy);
    void record_failure(operation& copy);
    void release_flushes(ordering& order);
    std::unique_lock<spin_lock> begin_call();
    void advance(urgency slowest);
    void settle();
    ucs_status_t take_failure(stream* on);
    bool needs_progress() const;
    void watch_new_copy();
    void wake();
    void watch(steady::duration delay);
    void keep_moving();

    const transport user_;
    const std::shared_ptr<runtime> host_;
    spin_lock mutex_;
    std::atomic<bool> has_work_{false};

    recycler<operation> operations_;
    mover mover_;
    migrating_transfers migrating_{mover_};
    relayed_transfers relayed_;
    fifo<transfer> finished_;
    uint64_t next_sequence_ = 1;
    size_t live_operations_ = 0;
    // Outstanding copies of migrating memory. While there are any, only the worker's own thread
    // moves copies on: the application could move that memory under any other.
    size_t migrating_copies_ = 0;
    unsigned ended_count_ = 0;
    ordering all_;
    std::list<stream> streams_;
    std::vector<stream*> holding_; // streams with copies held behind a fence
    fifo<operation> to_deliver_;
    bool has_failure_ = false;
    ucs_status_t orphaned_failure_ = UCS_OK; // of a closed stream, for the next flush of all
    std::string last_error_;

    file_descriptor event_fd_;
    bool is_armed_ = false;
    steady::duration watch_delay_ = steady::duration::max(); // of the timer; the most if it is off
    bool is_draining_ = false;
    steady::duration poll_interval_{};
    std::optional<background_timer> timer_;
};

} // namespace ucxze
