// UCT's scatter-gather put and get, for both transports, where UCX has them. Their elements are
// ordinary operations, which the router gathers into launches as it does any others.
#pragma once

#include "ucx/release/abi.h"

namespace ucxze::scatter_gather
{

ucs_status_t query(uct_iface_h iface, abi::iface_attr* attributes) noexcept;
abi::sgl_zcopy put, get;

constexpr abi::iface_internal_ops add_to(abi::iface_internal_ops operations)
{
#if UCXZE_UCX_SINCE(22)
    operations.iface_query_v2 = query;
    operations.ep_put_sgl_zcopy = put;
#endif
#if UCXZE_UCX_SINCE(23)
    operations.ep_get_sgl_zcopy = get;
#endif
    return operations;
}

} // namespace ucxze::scatter_gather
