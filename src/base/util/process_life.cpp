#include "base/util/process_life.h"

#include "base/util/log.h"

#include <fcntl.h>
#include <pthread.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <mutex>
#include <shared_mutex>
#include <unordered_set>

namespace ucxze::process_life
{
namespace
{

std::atomic<bool> exiting;
std::atomic<bool> forked;
// Shared by work in the background. glibc lets readers pass a waiting writer, as one task that
// waits for another needs.
std::shared_mutex background_mutex;
std::mutex fds_mutex;

std::unordered_set<int>& open_fds()
{
    static auto* fds = new std::unordered_set<int>; // outlives static destructors
    return *fds;
}

void stop_background()
{
    if (!forked) {
        const std::lock_guard lock(background_mutex);
        exiting = true;
    }
}

// The child has no other thread to give back a lock, so ours hold none meanwhile.
void begin_fork()
{
    background_mutex.lock();
    fds_mutex.lock();
}

void end_fork()
{
    fds_mutex.unlock();
    background_mutex.unlock();
}

void enter_child()
{
    if (!forked.exchange(true)) {
        // The numbers stay taken: UCX knows its handlers by them.
        const int placeholder = eventfd(0, EFD_CLOEXEC);
        for (const int fd : open_fds()) {
            dup3(placeholder, fd, O_CLOEXEC);
        }
        close(placeholder);
    }
    fds_mutex.unlock();
    // It knows its writer by thread id, which the fork has changed.
    std::construct_at(&background_mutex);
}

} // namespace

void watch()
{
    static std::once_flag once;
    std::call_once(once, [] {
        std::atexit(stop_background);
        pthread_atfork(begin_fork, end_fork, enter_child);
    });
}

bool driver_usable()
{
    return !exiting && !forked;
}

bool is_forked_child()
{
    return forked;
}

bool run_in_background(const std::function<void()>& work) noexcept
{
    const std::shared_lock lock(background_mutex);
    if (exiting) {
        return false;
    }
    try {
        work();
    } catch (const std::exception& failure) {
        ucs_error("ucx-ze: %s", failure.what());
    }
    return true;
}

void close_on_fork(int fd)
{
    const std::lock_guard lock(fds_mutex);
    open_fds().insert(fd);
}

void close_now(int fd)
{
    const std::lock_guard lock(fds_mutex);
    open_fds().erase(fd);
    close(fd);
}

} // namespace ucxze::process_life
