// Wakes a worker that sleeps, and says when the timers' thread should move copies on for one that
// sleeps or is not progressed. Level Zero has no callback or fd for a finished copy, so that thread
// polls. The scheduler's lock covers all but retry_soon() and stop().
#pragma once

#include "base/util/timer.h"

namespace ucxze
{

class wakeup
{
public:
    // `poll` is called on the timers' thread, and is to end with one of the last three methods.
    wakeup(timer_thread& timers, std::function<void()> poll) : timer_(timers, std::move(poll)) {}
    void stop() { timer_.stop(); }

    bool is_armed() const { return is_armed_; }
    void arm() { is_armed_ = true; }
    // Also forgets earlier signals of the eventfd, which is the one to signal from now on.
    void disarm(int event_fd);
    // Signals the fd, once after each arm().
    void signal();

    // `needs_progress`: some copy will not go any further by itself.
    void on_new_copy(bool needs_progress);
    void after_poll(bool has_outstanding, bool is_moving);
    void look_again_later();
    // For a poll that did not get the lock.
    void retry_soon();

private:
    void poll_after(steady::duration delay);

    int event_fd_ = -1;
    bool is_armed_ = false;
    steady::duration delay_ = steady::duration::max(); // of the timer; the most if it is off
    timer timer_;
};

} // namespace ucxze
