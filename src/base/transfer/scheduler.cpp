#include "base/transfer/scheduler.h"

#include "base/transfer/failure_trap.h"
#include "base/util/log.h"

#include <algorithm>

namespace ucxze
{

// Holds the lock for one call into the scheduler.
class scheduler::call
{
public:
    explicit call(scheduler& owner) : owner_(owner), lock_(owner.mutex_)
    {
        if (!owner_.is_in_one_call_) {
            owner_.path_.begin_call();
        }
    }
    call(const call&) = delete;
    call& operator=(const call&) = delete;
    ~call() { owner_.has_work_.store(owner_.queues_.has_operations(), std::memory_order_relaxed); }

private:
    scheduler& owner_;
    const std::lock_guard<spin_lock> lock_;
};

// The timer is made here, where a failure can be reported: once a copy is admitted, nothing may
// throw.
scheduler::scheduler(transport user, const transfer_resources& shared, size_t most_batches)
    : user_(user), path_(user, shared, most_batches),
      wakeup_(shared.timers, [this] { poll_for_worker(); })
{
}

ep_queue& scheduler::open_queue(std::string peer)
{
    const call locked(*this);
    return queues_.open(std::move(peer));
}

void scheduler::close_queue(ep_queue& closing)
{
    const call locked(*this);
    queues_.close(closing);
}

void scheduler::set_in_one_call(bool is_set)
{
    const std::lock_guard lock(mutex_);
    path_.begin_call();
    is_in_one_call_ = is_set;
}

ucs_status_t scheduler::post(ep_queue& on, copy_request&& request, completion on_end)
{
    const call locked(*this);
    operation& copy = queues_.make_copy(on, on_end);
    static_cast<copy_request&>(copy) = std::move(request);
    if (admit(copy)) {
        queues_.recycle(copy);
        return UCS_OK;
    }
    if (migrating_copies_ > 0) {
        wakeup_.signal();
    } else if (wakeup_.is_armed()) {
        path_.submit_gathered(); // no progress need follow
    }
    settle();
    wakeup_.on_new_copy(path_.needs_progress());
    return UCS_INPROGRESS;
}

ucs_status_t scheduler::run(ep_queue& on, copy_request&& request)
{
    const call locked(*this);
    operation& copy = queues_.make_copy(on, {});
    static_cast<copy_request&>(copy) = std::move(request);
    copy.is_blocking = true;
    copy.status = UCS_INPROGRESS;
    if (admit(copy)) {
        copy.status = UCS_OK;
    }
    for (settle(); copy.status == UCS_INPROGRESS;) {
        advance(on.held.empty() ? urgency::blocking : urgency::bulk);
    }
    const ucs_status_t status = copy.status;
    queues_.recycle(copy);
    return status;
}

// Starts a copy, or holds it. True if it is done already.
bool scheduler::admit(operation& copy)
{
    copy.when_done = &finished_;
    copy.bytes_to_count = copy.bytes;
    // The CPU is so much quicker that it would always overtake an overlapping copy on an engine.
    copy.use_mapping = path_.map_for_cpu(copy) && op_queues::order_after_overlaps(copy);
    const bool is_held = queues_.must_hold(copy);
    ucs_trace("%s: operation %lu with %s copies %zu bytes from %p to %p%s", name_of(user_),
              copy.sequence, copy.peer->c_str(), copy.bytes, static_cast<void*>(copy.from.address),
              static_cast<void*>(copy.to.address), is_held ? ", behind a fence" : "");
    if (!is_held && start(copy)) {
        return true;
    }
    migrating_copies_ += copy.migrates() ? 1 : 0;
    queues_.add_outstanding(copy, is_held);
    return false;
}

bool scheduler::start(operation& copy)
{
    if (!path_.start(copy, copy.use_mapping)) {
        return false;
    }
    if (copy.is_cut_off()) {
        finished_.push(copy);
        return false;
    }
    copy.release_buffers();
    return true;
}

void scheduler::advance(urgency slowest)
{
    path_.advance(slowest);
    settle();
}

// Ends what has finished, and starts what waited for that.
void scheduler::settle()
{
    while (!finished_.empty()) {
        while (!finished_.empty()) {
            end(static_cast<operation&>(finished_.pop()));
        }
        while (operation* copy = queues_.take_released()) {
            if (start(*copy)) {
                finished_.push(*copy);
            }
        }
    }
}

void scheduler::end(operation& copy)
{
    if (copy.is_cut_off()) {
        copy.result =
            driver_result::from_peer(UCS_ERR_CONNECTION_RESET,
                                     "the peer took its memory back while this process was paused");
    }
    copy.status = copy.result.status();
    ucs_trace("%s: operation %lu has ended: %s", name_of(user_), copy.sequence,
              ucs_status_string(copy.status));
    if (copy.status != UCS_OK) {
        report_failure(copy);
        // A trap has taken it, and UCP would abort.
        copy.status = copy.ignored_by != nullptr ? UCS_OK : copy.status;
    }
    migrating_copies_ -= copy.migrates() ? 1 : 0;
    copy.release_buffers();
    if (!copy.is_blocking) {
        ++ended_count_;
        wakeup_.signal();
    }
    queues_.end(copy);
}

void scheduler::report_failure(const operation& copy)
{
    const std::string cause = format("on %s with %s: %s", copy.way.runs_on->label().c_str(),
                                     copy.peer->c_str(), copy.result.text().c_str());
    // What was to leave a GPU would go on to a peer, whom no trap of ours can warn.
    if (copy.ignored_by != nullptr && !(copy.to.where().on_gpu() && failure_trap::note_failure())) {
        end_process(format("%s: a copy of %zu bytes failed on every engine %s", name_of(user_),
                           copy.bytes, cause.c_str()),
                    copy.ignored_by);
    }
    if (std::exchange(last_error_, cause) != cause) {
        ucs_error("%s: a copy of %zu bytes failed %s", name_of(user_), copy.bytes, cause.c_str());
    }
}

ucs_status_t scheduler::flush(ep_queue* on, completion on_end)
{
    const call locked(*this);
    const ucs_status_t status = queues_.flush(on, on_end);
    if (status == UCS_INPROGRESS) {
        path_.submit_gathered();
        settle();
    }
    return status;
}

void scheduler::fence(ep_queue* on)
{
    const call locked(*this);
    queues_.fence(on);
    path_.submit_gathered();
    settle();
}

unsigned scheduler::poll()
{
    const call locked(*this);
    advance(urgency::bulk);
    return std::max<unsigned>(std::exchange(ended_count_, 0), queues_.undelivered());
}

bool scheduler::deliver_one()
{
    op_queues::ended due;
    {
        const call locked(*this);
        if (queues_.undelivered() == 0) {
            return false;
        }
        due = queues_.take_ended();
    }
    due.on_end.call(due.on_end.argument, due.status);
    return true;
}

ucs_status_t scheduler::arm(int event_fd)
{
    const call locked(*this);
    wakeup_.disarm(event_fd);
    advance(urgency::bulk);
    // The caller may have polled a flush just before the last copy ended.
    if (queues_.undelivered() > 0 || std::exchange(ended_count_, 0) > 0 || migrating_copies_ > 0) {
        return UCS_ERR_BUSY;
    }
    wakeup_.arm();
    if (queues_.has_outstanding()) {
        wakeup_.on_new_copy(true);
    }
    return UCS_OK;
}

// On the timers' thread.
void scheduler::poll_for_worker()
{
    const std::unique_lock lock(mutex_, std::try_to_lock);
    if (!lock.owns_lock()) {
        return wakeup_.retry_soon();
    }
    if (migrating_copies_ > 0) {
        return wakeup_.look_again_later();
    }
    path_.begin_call();
    const unsigned ended_before = ended_count_;
    advance(urgency::bulk);
    wakeup_.after_poll(queues_.has_outstanding(),
                       ended_count_ != ended_before || path_.needs_progress());
}

bool scheduler::drain()
{
    wakeup_.stop();
    const call locked(*this);
    while (queues_.has_outstanding()) {
        if (!process_life::driver_usable() || path_.is_overdue()) {
            return false;
        }
        advance(urgency::bulk);
    }
    return true;
}

} // namespace ucxze
