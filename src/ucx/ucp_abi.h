// The parts of UCP 1.22 that are not installed, declared as in abi.h.
#pragma once

#include <uct/api/uct.h>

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
    void* perf;
    void* flat_perf;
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
    uint16_t ep_cfg_index;
    uint16_t rkey_cfg_index;
    const void* ep_config_key;
    const void* rkey_config_key;
    unsigned proto_id;
    proto_probe_ctx* ctx;
};

// ucp_proto_common_init_params_t, which we only pass on
struct proto_common_init_params {
    proto_init_params super;
    std::byte rest[120];
};

// The head of struct ucp_proto
struct proto {
    const char* name;
    const char* desc;
    unsigned flags;
    unsigned dt_mask;
    void (*probe)(const proto_init_params*);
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
