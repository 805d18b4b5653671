// What ucx_perftest shares with its memory modules. UCX installs no header for it.
#pragma once

#include "ucx/release/abi.h"

#include <cstddef>

namespace ucxze::perftest
{

/// How the processes of a test find each other.
struct group_calls {
    void* before[3];
    unsigned (*own_index)(void* group);
};

/// The parameters, with which the state of a test begins, have grown by this much.
constexpr size_t growth = UCXZE_UCX_SINCE(21) ? 56 : UCXZE_UCX_SINCE(20) ? 32 : 0;

/// The beginning of the state of a test.
struct test_state {
    std::byte before[128 + growth];
    void* group;
    const group_calls* calls;
};

/// The end of the state of a UCT test.
struct uct_state {
    uct_md_h md;
    void* between[3];
    uct_allocated_memory_t send_buffer;
    uct_allocated_memory_t receive_buffer;
};

/// The least offset of uct_state in the state of a test. A UCX with assertions has a larger lock
/// ahead of it, but by less than the size of one buffer.
constexpr size_t uct_state_offset = 17408 + growth;

/// The state that holds `buffer`, which is one of its two.
inline const uct_state& uct_state_of(const test_state* test, const uct_allocated_memory_t* buffer)
{
    const auto* least = reinterpret_cast<const std::byte*>(test) + uct_state_offset;
    const auto* member = reinterpret_cast<const std::byte*>(buffer);
    bool is_send = member < least + offsetof(uct_state, receive_buffer);
    size_t offset =
        is_send ? offsetof(uct_state, send_buffer) : offsetof(uct_state, receive_buffer);
    return *reinterpret_cast<const uct_state*>(member - offset);
}

inline uct_allocated_memory_t on_no_device()
{
    uct_allocated_memory_t made{};
#if UCXZE_UCX_SINCE(19)
    made.sys_device = UCS_SYS_DEVICE_ID_UNKNOWN;
#endif
    return made;
}

/// One memory type's calls. UCP tests allocate through UCP and use only `copy` and `fill`.
struct memory_calls {
    ucs_memory_type_t type;
    ucs_status_t (*start_thread)(test_state* test);
    ucs_status_t (*allocate)(const test_state* test, size_t size, unsigned access,
                             uct_allocated_memory_t* buffer);
    void (*release)(const test_state* test, uct_allocated_memory_t* buffer);
    void (*copy)(void* to, ucs_memory_type_t to_type, const void* from, ucs_memory_type_t from_type,
                 size_t size);
    void* (*fill)(void* to, int value, size_t size);
};

} // namespace ucxze::perftest

/// Defined by the ucx_perftest executable, and indexed by memory type.
extern "C" const ucxze::perftest::memory_calls* ucx_perf_mem_type_allocators[UCS_MEMORY_TYPE_LAST];
