#include "base/cpu_copy.h"

#include <immintrin.h>
#include <pthread.h>
#include <sys/syscall.h>
#include <ucs/debug/log_def.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdint>
#include <cstring>

namespace ucxze
{
namespace
{

constexpr size_t vector_size = sizeof(__m128i);

size_t bytes_to_alignment(const std::byte* address, size_t bytes)
{
    return std::min(bytes, -reinterpret_cast<uintptr_t>(address) % vector_size);
}

} // namespace

void write_streaming(std::byte* to, const std::byte* from, size_t bytes)
{
    size_t done = bytes_to_alignment(to, bytes);
    std::memcpy(to, from, done);
    for (; bytes - done >= vector_size; done += vector_size) {
        _mm_stream_si128(reinterpret_cast<__m128i*>(to + done),
                         _mm_loadu_si128(reinterpret_cast<const __m128i*>(from + done)));
    }
    std::memcpy(to + done, from + done, bytes - done);
    _mm_sfence();
}

__attribute__((target("sse4.1"))) void read_streaming(std::byte* to, const std::byte* from,
                                                      size_t bytes)
{
    _mm_mfence(); // streaming loads may otherwise be served from a line that an earlier one fetched
    size_t done = bytes_to_alignment(from, bytes);
    std::memcpy(to, from, done);
    for (; bytes - done >= vector_size; done += vector_size) {
        auto* source = reinterpret_cast<__m128i*>(const_cast<std::byte*>(from + done));
        _mm_storeu_si128(reinterpret_cast<__m128i*>(to + done), _mm_stream_load_si128(source));
    }
    std::memcpy(to + done, from + done, bytes - done);
}

bool is_readable(const std::byte* address)
{
    // The kernel reads the signal set before it refuses the operation. Unlike process_vm_readv,
    // this needs no right that a container may lack.
    constexpr int no_such_operation = -1;
    const uintptr_t word = reinterpret_cast<uintptr_t>(address) & ~(sizeof(uint64_t) - 1);
    syscall(SYS_rt_sigprocmask, no_such_operation, word, nullptr, sizeof(uint64_t));
    return errno != EFAULT;
}

copy_crew::~copy_crew()
{
    {
        const std::lock_guard lock(mutex_);
        is_stopping_ = true;
    }
    wanted_.notify_all();
    for (std::thread& thread : threads_) {
        thread.join();
    }
}

void copy_crew::start()
{
    // The threads inherit this mask, which leaves signals to the application's own.
    sigset_t asynchronous;
    sigset_t previous;
    sigfillset(&asynchronous);
    sigdelset(&asynchronous, SIGSEGV);
    sigdelset(&asynchronous, SIGBUS);
    pthread_sigmask(SIG_SETMASK, &asynchronous, &previous);
    try {
        while (threads_.size() < size_) {
            pthread_setname_np(threads_.emplace_back([this] { work(); }).native_handle(),
                               "ze_staging");
        }
    } catch (const std::system_error& failure) {
        size_ = threads_.size();
        ucs_warn("ucx-ze: staging with %zu threads: %s; see UCX_ZE_THREADS", threads_.size(),
                 failure.what());
    }
    pthread_sigmask(SIG_SETMASK, &previous, nullptr);
}

bool copy_crew::take(cpu_job& job)
{
    if (size_ == 0) {
        return false;
    }
    {
        const std::lock_guard lock(mutex_);
        if (threads_.empty()) {
            start();
        }
        if (threads_.empty()) {
            return false;
        }
        job.is_done = false;
        jobs_.push_back(&job);
    }
    wanted_.notify_one();
    return true;
}

void copy_crew::work()
{
    std::unique_lock lock(mutex_);
    while (true) {
        wanted_.wait(lock, [this] { return is_stopping_ || !jobs_.empty(); });
        if (jobs_.empty()) {
            return;
        }
        cpu_job& job = *jobs_.front();
        jobs_.pop_front();
        lock.unlock();
        write_streaming(job.to, job.from, job.bytes);
        job.is_done.store(true, std::memory_order_release);
        lock.lock();
    }
}

} // namespace ucxze
