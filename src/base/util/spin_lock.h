#pragma once

#include <atomic>
#include <thread>

namespace ucxze
{

// For a lock that a worker takes several times a copy and another thread rarely wants: half the
// locked instructions of a mutex. Unlike UCS's spinlock, it lets a holder on the same core run.
class spin_lock
{
public:
    bool try_lock() { return !is_held_.exchange(true, std::memory_order_acquire); }
    void lock()
    {
        while (!try_lock()) {
            std::this_thread::yield();
        }
    }
    void unlock() { is_held_.store(false, std::memory_order_release); }

private:
    std::atomic<bool> is_held_{false};
};

} // namespace ucxze
