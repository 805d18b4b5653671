#include "base/transfer/wakeup.h"

#include <sys/eventfd.h>

#include <utility>

namespace ucxze
{
namespace
{

using namespace std::chrono_literals;

constexpr steady::duration first_poll = 20us;
constexpr steady::duration slowest_poll = 1ms;
constexpr steady::duration idle_poll = 100ms;

} // namespace

void wakeup::disarm(int event_fd)
{
    eventfd_t signals = 0;
    eventfd_read(event_fd, &signals);
    event_fd_ = event_fd;
    is_armed_ = false;
}

void wakeup::signal()
{
    if (std::exchange(is_armed_, false)) {
        eventfd_write(event_fd_, 1);
    }
}

void wakeup::on_new_copy(bool needs_progress)
{
    if (is_armed_) {
        poll_after(first_poll);
    } else if (needs_progress && delay_ > slowest_poll) {
        poll_after(slowest_poll);
    } else if (delay_ > idle_poll) {
        poll_after(idle_poll);
    }
}

void wakeup::after_poll(bool has_outstanding, bool is_moving)
{
    if (!has_outstanding) {
        delay_ = steady::duration::max();
    } else if (is_armed_) {
        poll_after(delay_ < slowest_poll ? delay_ + delay_ / 8 : slowest_poll);
    } else {
        poll_after(is_moving ? slowest_poll : idle_poll);
    }
}

void wakeup::look_again_later()
{
    poll_after(idle_poll);
}

void wakeup::retry_soon()
{
    timer_.fire_after(slowest_poll);
}

void wakeup::poll_after(steady::duration delay)
{
    timer_.fire_after(delay);
    delay_ = delay;
}

} // namespace ucxze
