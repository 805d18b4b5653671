#include "test/support/check.h"

#include <sched.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstring>
#include <future>
#include <stdexcept>

namespace ucxze::test
{

void check(ze_result_t result, const char* call)
{
    if (result != ZE_RESULT_SUCCESS) {
        char code[16];
        std::snprintf(code, sizeof code, ": %#x", static_cast<unsigned>(result));
        throw std::runtime_error(std::string(call) + code);
    }
}

void check(ucs_status_t status, const char* call)
{
    if (status != UCS_OK) {
        throw std::runtime_error(std::string(call) + ": " + ucs_status_string(status));
    }
}

void check(bool succeeded, const char* call)
{
    if (!succeeded) {
        throw std::runtime_error(std::string(call) + ": " + std::strerror(errno));
    }
}

void wait_until(const char* what, const std::function<bool()>& done,
                std::chrono::milliseconds limit)
{
    const auto start = std::chrono::steady_clock::now();
    while (!done()) {
        const auto waited = std::chrono::steady_clock::now() - start;
        if (waited > limit) {
            throw std::runtime_error(std::string("timed out waiting for ") + what);
        }
        // The process that we wait for may need this core.
        if (waited > std::chrono::milliseconds(20)) {
            usleep(50);
        } else {
            sched_yield();
        }
    }
}

void in_threads(int count, const std::function<void(int)>& body)
{
    std::vector<std::future<void>> threads(count);
    for (int index = 0; index < count; ++index) {
        threads[index] = std::async(std::launch::async, body, index);
    }
    for (auto& thread : threads) {
        thread.get();
    }
}

} // namespace ucxze::test
