#include "base/util/timer.h"

#include "base/util/process_life.h"
#include "base/util/service_threads.h"

#include <sys/prctl.h>

namespace ucxze
{

void timer_thread::stop()
{
    if (thread_.joinable()) {
        {
            const std::lock_guard lock(mutex_);
            is_stopping_ = true;
        }
        changed_.notify_one();
        thread_.join();
    }
}

void timer_thread::run()
{
    prctl(PR_SET_TIMERSLACK, 1); // the default is longer than a small copy
    std::unique_lock lock(mutex_);
    while (!is_stopping_) {
        const auto next = std::ranges::min_element(timers_, {}, &timer::due_);
        const steady::time_point due =
            next != timers_.end() ? (*next)->due_ : steady::time_point::max();
        if (due > steady::now()) {
            sleeps_until_ = due;
            changed_.wait_until(lock, due);
            sleeps_until_ = {};
            continue;
        }
        timer& expired = **next;
        expired.due_ = steady::time_point::max();
        running_ = &expired;
        lock.unlock();
        process_life::run_in_background(expired.on_expiry_);
        lock.lock();
        running_ = nullptr;
        call_ended_.notify_all();
    }
}

timer::timer(timer_thread& runner, std::function<void()> on_expiry)
    : runner_(runner), on_expiry_(std::move(on_expiry))
{
    const std::lock_guard lock(runner_.mutex_);
    if (!runner_.thread_.joinable()) {
        runner_.thread_ = start_thread("ze_timer", [&runner] { runner.run(); });
    }
    runner_.timers_.push_back(this);
}

void timer::fire_after(steady::duration delay)
{
    // A forked child lacks the thread, which may have held the lock.
    if (process_life::is_forked_child()) {
        return;
    }
    std::unique_lock lock(runner_.mutex_);
    due_ = steady::now() + delay;
    if (due_ < runner_.sleeps_until_) {
        lock.unlock();
        runner_.changed_.notify_one();
    }
}

void timer::stop()
{
    if (!process_life::is_forked_child()) {
        std::unique_lock lock(runner_.mutex_);
        std::erase(runner_.timers_, this);
        runner_.call_ended_.wait(lock, [this] { return runner_.running_ != this; });
    }
}

} // namespace ucxze
