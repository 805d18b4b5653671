// UCT's scatter-gather put, for both transports. Its elements are ordinary puts, which the router
// gathers into launches as it does any others.
#pragma once

#include "ucx/abi.h"

namespace ucxze::scatter_gather
{

ucs_status_t query(uct_iface_h iface, abi::iface_attr* attributes) noexcept;

ucs_status_t put(uct_ep_h endpoint, void* const* buffers, const size_t* lengths,
                 const uct_mem_h* memhs, const uint64_t* remote_addresses, const uct_rkey_t* rkeys,
                 const size_t* counts, const size_t* strides, size_t count,
                 uct_completion_t* completion) noexcept;

} // namespace ucxze::scatter_gather
