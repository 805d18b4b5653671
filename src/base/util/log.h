// UCS's log. `ucs_debug` is for decisions made once, and `ucs_trace` for each operation. Neither
// evaluates its arguments unless its level is on.
#pragma once

#include <ucs/debug/log_def.h>

#include <cstdlib>

// A packaged UCX drops every message above level debug, so ours pass as such.
#undef ucs_trace
#define ucs_trace(...)                                                                             \
    do {                                                                                           \
        if (ucs_log_is_enabled(UCS_LOG_LEVEL_TRACE)) {                                             \
            ucs_debug(__VA_ARGS__);                                                                \
        }                                                                                          \
    } while (false)

// UCX installs no header with its own ucs_assert. This one is on in every build.
#define ucs_assert(condition)                                                                      \
    do {                                                                                           \
        if (ucs_unlikely(!(condition))) {                                                          \
            ucs_log_fatal_error("ucx-ze: %s:%d: `%s' is false", __FILE__, __LINE__, #condition);   \
            std::abort();                                                                          \
        }                                                                                          \
    } while (false)
