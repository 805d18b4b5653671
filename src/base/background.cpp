#include "base/background.h"

#include <sys/timerfd.h>
#include <ucs/async/async_fwd.h>
#include <ucs/debug/log_def.h>
#include <unistd.h>

namespace ucxze
{

background_handler::background_handler(int fd, std::function<void()> on_readable)
    : fd_(fd), on_readable_(std::move(on_readable))
{
    const auto dispatch = [](int ready_fd, ucs_event_set_types_t, void* self) noexcept {
        const auto running = process_life::enter_background();
        if (!running.owns_lock()) {
            ucs_async_modify_handler(ready_fd, 0);
            return;
        }
        try {
            static_cast<background_handler*>(self)->on_readable_();
        } catch (const std::exception& failure) {
            ucs_error("ucx-ze: %s", failure.what());
        }
    };
    const ucs_status_t status = ucs_async_set_event_handler(
        UCS_ASYNC_MODE_THREAD_SPINLOCK, fd, UCS_EVENT_SET_EVREAD, dispatch, this, nullptr);
    if (status != UCS_OK) {
        throw error(status,
                    format("no handler on UCX's async thread: %s", ucs_status_string(status)));
    }
}

background_handler::~background_handler()
{
    // A forked child has no async thread, and shares the epoll set with its parent.
    if (!process_life::is_forked_child()) {
        ucs_async_remove_handler(fd_, 1);
        // Orders the last call before what follows, in a way that ThreadSanitizer can see.
        process_life::enter_background();
    }
}

background_timer::background_timer(std::function<void()> on_expiry)
    : fd_(timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK | TFD_CLOEXEC), "timerfd_create"),
      handler_(fd_.get(), [this, on_expiry = std::move(on_expiry)] {
          uint64_t expiries = 0;
          if (read(fd_.get(), &expiries, sizeof(expiries)) > 0) {
              on_expiry();
          }
      })
{
}

void background_timer::fire_after(steady::duration delay) const
{
    constexpr long ns_per_second = 1'000'000'000;
    const long ns = std::chrono::nanoseconds(delay).count();
    const itimerspec when{.it_interval = {}, .it_value = {ns / ns_per_second, ns % ns_per_second}};
    timerfd_settime(fd_.get(), 0, &when, nullptr);
}

} // namespace ucxze
