#include "base/util/service_threads.h"

#include "base/util/error.h"
#include "base/util/log.h"
#include "base/util/process_life.h"

#include <pthread.h>

#include <csignal>
#include <utility>

namespace ucxze
{

std::thread start_thread(const char* name, std::function<void()> body)
{
    // The thread inherits this mask. The driver moves shared memory in a handler of SIGSEGV.
    sigset_t asynchronous;
    sigset_t previous;
    sigfillset(&asynchronous);
    sigdelset(&asynchronous, SIGSEGV);
    sigdelset(&asynchronous, SIGBUS);
    pthread_sigmask(SIG_SETMASK, &asynchronous, &previous);
    try {
        std::thread started(std::move(body));
        pthread_sigmask(SIG_SETMASK, &previous, nullptr);
        pthread_setname_np(started.native_handle(), name);
        return started;
    } catch (const std::system_error& failure) {
        pthread_sigmask(SIG_SETMASK, &previous, nullptr);
        throw error(
            UCS_ERR_NO_RESOURCE,
            format("a %s thread could not be started: %s; raise ulimit -u", name, failure.what()));
    }
}

bool service_threads::try_post(task& work)
{
    // A forked child has none of the threads, and one of them may have held the lock.
    if (process_life::is_forked_child()) {
        return false;
    }
    std::unique_lock lock(mutex_);
    if (is_stopping_) {
        return false;
    }
    if (queued_.size() + running_ >= threads_.size() && threads_.size() < most_threads_) {
        try {
            threads_.push_back(start_thread(name_, [this] { serve(); }));
        } catch (const error& failure) {
            most_threads_ = threads_.size();
            ucs_warn("ucx-ze: %s", failure.what());
        }
    }
    if (threads_.empty()) {
        return false;
    }
    queued_.push_back(std::move(work));
    lock.unlock();
    has_task_.notify_one();
    return true;
}

size_t service_threads::pending() const
{
    const std::lock_guard lock(mutex_);
    return queued_.size() + running_;
}

void service_threads::stop()
{
    std::unique_lock lock(mutex_);
    is_stopping_ = true;
    std::vector<std::thread> ending = std::exchange(threads_, {});
    lock.unlock();
    has_task_.notify_all();
    for (std::thread& thread : ending) {
        thread.join();
    }
}

void service_threads::serve()
{
    std::unique_lock lock(mutex_);
    while (true) {
        has_task_.wait(lock, [this] { return is_stopping_ || !queued_.empty(); });
        if (queued_.empty()) {
            return;
        }
        task work = std::move(queued_.front());
        queued_.pop_front();
        ++running_;
        lock.unlock();
        // What it has captured goes under the same cover, since that may call the driver too.
        process_life::run_in_background([&work] { std::exchange(work, nullptr)(); });
        work = nullptr;
        lock.lock();
        --running_;
    }
}

} // namespace ucxze
