// Level Zero results as errors that name the call.
#pragma once

#include <level_zero/ze_api.h>
#include <ucs/type/status.h>

#include <stdexcept>
#include <string>

namespace ucxze
{

std::string format(const char* pattern, ...) __attribute__((format(printf, 1, 2)));

// What set-up code throws; the functions that UCX calls turn it into a log line and a status.
class error : public std::runtime_error
{
public:
    error(ucs_status_t status, const std::string& what) : std::runtime_error(what), status_(status)
    {
    }
    ucs_status_t status() const { return status_; }

private:
    ucs_status_t status_;
};

struct driver_result {
    const char* call = nullptr;
    ze_result_t code = ZE_RESULT_SUCCESS;
    // For a copy that a peer should have made. `call` then holds the whole cause.
    ucs_status_t peer_status = UCS_OK;

    static driver_result from_peer(ucs_status_t status, const char* cause)
    {
        return {cause, ZE_RESULT_ERROR_UNKNOWN, status};
    }

    bool failed() const { return code != ZE_RESULT_SUCCESS; }
    ucs_status_t status() const;
    std::string text() const;
};

class driver_error : public error
{
public:
    explicit driver_error(driver_result result)
        : error(result.status(), result.text()), result_(result)
    {
    }
    driver_result result() const { return result_; }

private:
    driver_result result_;
};

inline void check(driver_result result)
{
    if (result.failed()) {
        throw driver_error(result);
    }
}

// For calls that are safe to repeat, where giving up would lose a device, a type or an object.
template <typename Call>
driver_result persist(Call call)
{
    driver_result result = call();
    return result.failed() ? call() : result;
}

[[noreturn]] void throw_errno(const std::string& action);

} // namespace ucxze

#define ZE_CALL(function, ...) (::ucxze::driver_result{#function, function(__VA_ARGS__)})
#define ZE_CHECK(function, ...) ::ucxze::check(ZE_CALL(function, __VA_ARGS__))
#define ZE_PERSIST(function, ...) ::ucxze::persist([&] { return ZE_CALL(function, __VA_ARGS__); })
