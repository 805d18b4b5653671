#include "base/util/async_timer.h"

#include "base/util/error.h"
#include "base/util/process_life.h"

#include <sys/timerfd.h>
#include <ucs/async/async_fwd.h>
#include <unistd.h>

namespace ucxze
{

async_timer::async_timer(std::function<void()> on_expiry)
    : fd_(timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK | TFD_CLOEXEC), "timerfd_create"),
      on_expiry_(std::move(on_expiry))
{
    const auto on_readable = [](int, ucs_event_set_types_t, void* self) noexcept {
        static_cast<async_timer*>(self)->expire();
    };
    const ucs_status_t status =
        ucs_async_set_event_handler(UCS_ASYNC_MODE_THREAD_SPINLOCK, fd_.get(), UCS_EVENT_SET_EVREAD,
                                    on_readable, this, nullptr);
    if (status != UCS_OK) {
        throw error(status,
                    format("no handler on UCX's async thread: %s", ucs_status_string(status)));
    }
}

void async_timer::expire()
{
    const std::lock_guard lock(running_);
    if (uint64_t expiries = 0; read(fd_.get(), &expiries, sizeof(expiries)) > 0) {
        process_life::run_in_background(on_expiry_);
    }
}

void async_timer::fire_after(steady::duration delay) const
{
    constexpr long ns_per_second = 1'000'000'000;
    const long ns = std::chrono::nanoseconds(delay).count();
    const itimerspec when{.it_interval = {}, .it_value = {ns / ns_per_second, ns % ns_per_second}};
    timerfd_settime(fd_.get(), 0, &when, nullptr);
}

void async_timer::stop()
{
    // A forked child has no async thread, and shares the epoll set with its parent.
    if (!std::exchange(is_stopped_, true) && !process_life::is_forked_child()) {
        ucs_async_remove_handler(fd_.get(), 1);
        // Orders the last call before what follows, in a way that ThreadSanitizer can see.
        const std::lock_guard lock(running_);
    }
}

} // namespace ucxze
