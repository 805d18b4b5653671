// Level Zero results as errors that name the call.
#pragma once

#include "base/util/error.h"

#include <level_zero/ze_api.h>

namespace ucxze
{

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
driver_result retry_once(Call call)
{
    driver_result result = call();
    return result.failed() ? call() : result;
}

} // namespace ucxze

#define ZE_CALL(function, ...) (::ucxze::driver_result{#function, function(__VA_ARGS__)})
#define ZE_CHECK(function, ...) ::ucxze::check(ZE_CALL(function, __VA_ARGS__))
#define ZE_RETRY(function, ...) ::ucxze::retry_once([&] { return ZE_CALL(function, __VA_ARGS__); })
