// What the scheduler does while its worker is not progressed: asleep, idle or closing.
#include "base/scheduler.h"

#include <sys/eventfd.h>

#include <algorithm>

namespace ucxze
{
namespace
{

using namespace std::chrono_literals;

// Level Zero has no callback or fd for a finished copy, so the async thread polls for a sleeper.
constexpr steady::duration first_poll = 20us;
constexpr steady::duration slowest_poll = 1ms;
constexpr steady::duration idle_poll = 100ms;

} // namespace

// Some copy will not go any further by itself.
bool scheduler::needs_progress() const
{
    return mover_.has_unsubmitted() || relayed_.is_busy();
}

void scheduler::watch_new_copy()
{
    if (is_armed_ && migrating_copies_ > 0) {
        wake();
    } else if (is_armed_) {
        mover_.submit_gathered(); // no progress need follow
        settle();
        watch(poll_interval_ = first_poll);
    } else if (watch_delay_ > slowest_poll && needs_progress()) {
        watch(slowest_poll);
    } else if (watch_delay_ > idle_poll) {
        watch(idle_poll);
    }
}

void scheduler::wake()
{
    is_armed_ = false;
    eventfd_write(event_fd_.get(), 1);
}

int scheduler::event_fd()
{
    const std::lock_guard lock(mutex_);
    if (!event_fd_) {
        event_fd_ = file_descriptor(eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC), "eventfd");
    }
    return event_fd_.get();
}

ucs_status_t scheduler::arm()
{
    const int fd = event_fd();
    const auto lock = begin_call();
    eventfd_t signals = 0;
    eventfd_read(fd, &signals);
    is_armed_ = false;
    advance(urgency::bulk);
    // The caller may have polled a flush just before the last copy ended.
    if (!to_deliver_.empty() || std::exchange(ended_count_, 0) > 0 || migrating_copies_ > 0) {
        return UCS_ERR_BUSY;
    }
    is_armed_ = true;
    if (!ucs_list_is_empty(&all_.outstanding)) {
        watch(poll_interval_ = first_poll);
    }
    return UCS_OK;
}

void scheduler::watch(steady::duration delay)
{
    if (!is_draining_) {
        timer_->fire_after(delay);
    }
    watch_delay_ = delay;
}

// On the async thread.
void scheduler::keep_moving()
{
    const std::unique_lock lock(mutex_, std::try_to_lock);
    if (!lock.owns_lock()) {
        timer_->fire_after(slowest_poll);
        return;
    }
    if (migrating_copies_ > 0) {
        watch(idle_poll);
        return;
    }
    mover_.begin_call();
    const unsigned ended_before = ended_count_;
    advance(urgency::bulk);
    if (ucs_list_is_empty(&all_.outstanding)) {
        watch_delay_ = steady::duration::max();
    } else if (is_armed_) {
        poll_interval_ = std::min(poll_interval_ + poll_interval_ / 8, slowest_poll);
        watch(poll_interval_);
    } else {
        watch(ended_count_ != ended_before || needs_progress() ? slowest_poll : idle_poll);
    }
}

bool scheduler::drain()
{
    std::unique_lock lock(mutex_);
    is_draining_ = true;
    lock.unlock();
    timer_.reset(); // waits for keep_moving()
    lock.lock();
    is_armed_ = false;
    if (!process_life::driver_usable()) {
        return ucs_list_is_empty(&all_.outstanding);
    }
    mover_.begin_call();
    while (!ucs_list_is_empty(&all_.outstanding) || !mover_.is_idle()) {
        if (!process_life::driver_usable() || mover_.is_overdue() || relayed_.is_overdue()) {
            return false;
        }
        advance(urgency::bulk);
    }
    return true;
}

} // namespace ucxze
