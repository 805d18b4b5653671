// One-shot timers on a thread of ours. UCS's async thread would not do: in a child that was forked
// with UCX open, it is gone, and its handlers go into the parent's epoll set.
#pragma once

#include "base/util/clock.h"

#include <condition_variable>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

namespace ucxze
{

class timer;

// Starts with the first timer, and outlives them all.
class timer_thread
{
public:
    timer_thread() = default;
    timer_thread(const timer_thread&) = delete;
    timer_thread& operator=(const timer_thread&) = delete;
    ~timer_thread() { stop(); }

    void stop();

private:
    friend class timer;

    void run();

    std::mutex mutex_;
    std::condition_variable changed_;
    std::condition_variable call_ended_;
    std::vector<timer*> timers_;
    const timer* running_ = nullptr;
    steady::time_point sleeps_until_; // in the past while it is awake
    bool is_stopping_ = false;
    std::thread thread_;
};

class timer
{
public:
    // All timers share the thread, so `on_expiry` must be quick. Throws if there is no thread.
    timer(timer_thread& runner, std::function<void()> on_expiry);
    timer(const timer&) = delete;
    timer& operator=(const timer&) = delete;
    ~timer() { stop(); }

    // From any thread. Replaces an earlier time; after stop(), it has no effect.
    void fire_after(steady::duration delay);
    // Waits for a call under way, so no lock that `on_expiry` takes may be held.
    void stop();

private:
    friend class timer_thread;

    timer_thread& runner_;
    const std::function<void()> on_expiry_;
    steady::time_point due_ = steady::time_point::max(); // under the thread's lock
};

} // namespace ucxze
