// The parts of UCP that are not installed, declared as in abi.h.
#pragma once

#include "ucx/release/abi.h"

#include <cstddef>
#include <cstdint>

namespace ucxze::abi
{

// ucp_proto_init_elem_t
struct proto_candidate {
    unsigned proto_id;
    size_t priv_offset;
    // Below it, the protocol is taken only if no other can be; from it on, before any without one.
    size_t cfg_thresh;
    unsigned cfg_priority;
    alignas(8) std::byte rest[UCXZE_UCX_SINCE(18) ? 16 : 1568];
};

// struct ucp_proto_probe_ctx
struct proto_probe_ctx {
    std::byte priv_buf[24];
    proto_candidate* buffer; // these two are members of `protocols`
    unsigned length;
};

// The head of struct ucp_proto_select_param
struct proto_select_param {
    uint8_t op_id_flags;
    uint8_t op_attr;
    uint8_t dt_class;
};

// ucp_proto_init_params_t
struct proto_init_params {
    void* worker;
    const proto_select_param* select_param;
    std::byte between[UCXZE_UCX_SINCE(18) ? 32 : 40];
    proto_probe_ctx* ctx;
#if !UCXZE_UCX_SINCE(18)
    std::byte rest[24];
#endif
};

// ucp_proto_common_init_params_t, which we pass on as zeros
struct proto_common_init_params {
    proto_init_params super;
    std::byte rest[UCXZE_UCX_SINCE(18) ? 120 : 104];
};

// The head of struct ucp_proto
struct proto {
    const char* name;
    const char* desc;
    uint64_t flags;
    void (*probe)(const proto_init_params*); // null for some protocols of 1.17
#if !UCXZE_UCX_SINCE(18)
    ucs_status_t (*init)(const proto_init_params*); // which have this
#endif
};

// ucp_am_handler_t
struct am_handler {
    uint64_t features;
    uct_am_callback_t cb;
    void* tracer;
    uint32_t flags;
    uct_am_callback_t proxy_cb; // in place of `cb`, on an interface that has not been used yet
};

// ucp_atomic_req_hdr_t, which one operand follows, or two for a compare-and-swap
struct [[gnu::packed]] atomic_req_hdr {
    uint64_t address;
    uint64_t req[2];
    uint8_t length;
    uint8_t opcode;
};

} // namespace ucxze::abi
