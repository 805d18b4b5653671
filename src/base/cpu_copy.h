// Copies that the CPU makes: to and from mapped device memory, and between host buffers on threads.
#pragma once

#include <atomic>
#include <condition_variable>
#include <cstddef>
#include <deque>
#include <mutex>
#include <thread>
#include <vector>

namespace ucxze
{

// Streams past the caches, and has left the CPU when it returns.
void write_streaming(std::byte* to, const std::byte* from, size_t bytes);
// Mapped device memory is uncached: an ordinary load crosses PCIe alone, a streaming one by lines.
void read_streaming(std::byte* to, const std::byte* from, size_t bytes);

// Whether a load would go through without a fault. Causes none.
bool is_readable(const std::byte* address);

struct cpu_job {
    std::byte* to = nullptr;
    const std::byte* from = nullptr;
    size_t bytes = 0;
    std::atomic<bool> is_done{false};
};

// One core copies at a fraction of PCIe's speed, so large pageable buffers are staged by several.
class copy_crew
{
public:
    explicit copy_crew(size_t size) : size_(size) {}
    copy_crew(const copy_crew&) = delete;
    copy_crew& operator=(const copy_crew&) = delete;
    ~copy_crew();

    // False if there is no thread to do it.
    bool take(cpu_job& job);

private:
    void start();
    void work();

    std::atomic<size_t> size_;
    std::mutex mutex_;
    std::condition_variable wanted_;
    std::deque<cpu_job*> jobs_;
    std::vector<std::thread> threads_;
    bool is_stopping_ = false;
};

} // namespace ucxze
