// Threads of our own for what is too slow for a worker's progress or for a timer. They
// start as they are needed. Any thread may post.
#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <future>
#include <mutex>
#include <thread>
#include <vector>

namespace ucxze
{

// Leaves signals to the application's own threads. Throws if no thread can be made.
std::thread start_thread(const char* name, std::function<void()> body);

class service_threads
{
public:
    using task = std::function<void()>;

    // With one thread at most, tasks run in order.
    service_threads(const char* name, size_t most_threads)
        : name_(name), most_threads_(most_threads)
    {
    }
    service_threads(const service_threads&) = delete;
    service_threads& operator=(const service_threads&) = delete;
    ~service_threads() { stop(); }

    // False, with the task left as it is, if there is no thread for it. Once the process has begun
    // to exit, tasks are dropped.
    bool try_post(task& work);
    // Where there is no thread, the caller does the work.
    void post(task work)
    {
        if (!try_post(work)) {
            work();
        }
    }
    // The future is ready when the task has run, or has been dropped.
    template <typename Task>
    auto submit(Task work)
    {
        const auto packaged = std::make_shared<std::packaged_task<decltype(work())()>>(work);
        auto result = packaged->get_future();
        post([packaged] { (*packaged)(); });
        return result;
    }

    // Tasks that are queued or running.
    size_t pending() const;
    // Finishes those and ends the threads for good.
    void stop();

private:
    void serve();

    const char* const name_;
    mutable std::mutex mutex_;
    std::condition_variable has_task_;
    size_t most_threads_;
    std::deque<task> queued_;
    size_t running_ = 0;
    std::vector<std::thread> threads_;
    bool is_stopping_ = false;
};

} // namespace ucxze
