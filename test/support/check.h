// Set-up failures become exceptions, which GoogleTest reports as the running test's failure.
#pragma once

#include <level_zero/ze_api.h>
#include <ucs/type/status.h>

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>
#include <vector>

namespace ucxze::test
{

using byte_vector = std::vector<uint8_t>;

constexpr size_t kib = 1024;
constexpr size_t mib = 1024 * kib;

/// Long enough for a loaded machine under a sanitizer; only a hang reaches it.
constexpr std::chrono::seconds patience{60};

void check(ze_result_t result, const char* call);
void check(ucs_status_t status, const char* call);
void check(bool succeeded, const char* call); ///< for calls that set errno

#define CHECKED(call) ::ucxze::test::check((call), #call)

/// Polls `done`, and throws if it is still false at the limit.
void wait_until(const char* what, const std::function<bool()>& done,
                std::chrono::milliseconds limit = patience);

/// Runs `body(index)` in `count` threads at once, and rethrows an exception from any of them.
void in_threads(int count, const std::function<void(int)>& body);

} // namespace ucxze::test
