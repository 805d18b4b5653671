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

void scheduler::watch_new_copy()
{
    if (is_armed_) {
        mover_.submit_gathered(); // no progress need follow
        settle();
        watch(poll_interval_ = first_poll);
    } else {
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
    const std::lock_guard lock(mutex_);
    eventfd_t signals = 0;
    eventfd_read(fd, &signals);
    is_armed_ = false;
    mover_.advance(urgency::bulk);
    settle();
    // The caller may have polled a flush just before the last copy ended.
    if (!to_deliver_.empty() || std::exchange(ended_count_, 0) > 0) {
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
    is_watched_ = true;
}

// On the async thread.
void scheduler::keep_moving()
{
    const std::unique_lock lock(mutex_, std::try_to_lock);
    if (!lock.owns_lock()) {
        timer_->fire_after(slowest_poll);
        return;
    }
    const unsigned ended_before = ended_count_;
    mover_.advance(urgency::bulk);
    settle();
    if (ucs_list_is_empty(&all_.outstanding)) {
        is_watched_ = false;
    } else if (is_armed_) {
        poll_interval_ = std::min(poll_interval_ + poll_interval_ / 8, slowest_poll);
        watch(poll_interval_);
    } else {
        watch(ended_count_ != ended_before ? slowest_poll : idle_poll);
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
    while (!ucs_list_is_empty(&all_.outstanding)) {
        if (!process_life::driver_usable() || mover_.is_overdue()) {
            return false;
        }
        mover_.advance(urgency::bulk);
        settle();
    }
    return true;
}

} // namespace ucxze
