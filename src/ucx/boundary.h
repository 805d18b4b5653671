// Where UCX calls us: no exception passes.
#pragma once

#include "base/util/error.h"
#include "base/util/log.h"
#include "ucx/release/abi.h"

namespace ucxze
{

// Logs the exception being handled, and returns its status.
ucs_status_t report_exception(const char* name, ucs_log_level_t level) noexcept;

template <typename Work>
[[gnu::always_inline]] inline ucs_status_t
guarded(const char* name, Work work, ucs_log_level_t level = UCS_LOG_LEVEL_ERROR) noexcept
{
    try {
        return work();
    } catch (const std::exception&) {
        return report_exception(name, level);
    }
}

} // namespace ucxze
