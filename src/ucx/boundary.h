// Where UCX calls us: no exception passes.
#pragma once

#include "base/driver_call.h"

#include <ucs/debug/log_def.h>

namespace ucxze
{

template <typename Work>
ucs_status_t guarded(const char* name, Work work,
                     ucs_log_level_t level = UCS_LOG_LEVEL_ERROR) noexcept
{
    try {
        return work();
    } catch (const error& failure) {
        ucs_log(level, "%s: %s", name, failure.what());
        return failure.status();
    } catch (const std::bad_alloc&) {
        ucs_log(level, "%s: out of memory", name);
        return UCS_ERR_NO_MEMORY;
    } catch (const std::exception& failure) {
        ucs_log(level, "%s: %s", name, failure.what());
        return UCS_ERR_IO_ERROR;
    }
}

// Converts to a function of whatever type a slot of UCX's tables has.
template <auto Result>
struct returning {
    template <typename Return, typename... Arguments>
    using function = Return (*)(Arguments...);

    template <typename Return, typename... Arguments>
    constexpr operator function<Return, Arguments...>() const
    {
        return [](Arguments...) noexcept { return static_cast<Return>(Result); };
    }
};

constexpr returning<UCS_ERR_UNSUPPORTED> unsupported;
constexpr returning<UCS_OK> nothing_to_do;

} // namespace ucxze
