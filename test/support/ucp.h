// UCP objects, owned and with bounded waits.
#pragma once

#include "test/support/process.h"
#include "test/support/uct.h"

#include <ucp/api/ucp.h>

#include <deque>

namespace ucxze::test
{

struct ucp_options {
    uint64_t features = UCP_FEATURE_TAG | UCP_FEATURE_AM | UCP_FEATURE_RMA;
    ucs_thread_mode_t thread_mode = UCS_THREAD_MODE_SINGLE;
    ucp_err_handling_mode_t error_mode = UCP_ERR_HANDLING_MODE_NONE;
};

ucp_request_param_t parameters(const local_span& data);
/// For sending an active message that its receiver keeps.
ucp_request_param_t active_parameters(const local_span& data);

/// A context, a worker and one endpoint. A span's memh is a ucp_mem_h here.
class ucp_stack
{
public:
    /// Connected to itself.
    explicit ucp_stack(ucp_options options = {});
    /// Connected to the stack at the channel's other end. The channel progresses the worker while
    /// it waits, and the destructor waits for the other side's.
    explicit ucp_stack(peer_channel& channel, ucp_options options = {});
    ~ucp_stack();
    ucp_stack(const ucp_stack&) = delete;
    ucp_stack& operator=(const ucp_stack&) = delete;

    ucp_context_h context() const { return context_.get(); }
    ucp_worker_h worker() const { return worker_.get(); }
    ucp_ep_h ep() const { return ep_; }
    /// What the error handler was told, or UCS_OK.
    ucs_status_t endpoint_error() const { return endpoint_error_; }

    /// Without waiting for the peer, or for what is outstanding.
    void force_close();
    void progress_until(const char* what, const std::function<bool()>& done) const;

    /// Progresses until the request ends, and frees it.
    ucs_status_t wait(ucs_status_ptr_t request) const;
    /// The first error among them, or UCS_OK.
    ucs_status_t wait_all(const std::vector<ucs_status_ptr_t>& requests) const;

    ucs_status_ptr_t send(local_span data, ucp_tag_t tag = 0) const;
    ucs_status_ptr_t receive(local_span data, ucp_tag_t tag = 0) const;
    ucs_status_ptr_t send_active(local_span data) const;
    /// Waits for the next active message to arrive, and starts moving it into `data`.
    ucs_status_ptr_t receive_active(local_span data);
    ucs_status_ptr_t post(rma_op direction, local_span local, uint64_t address,
                          ucp_rkey_h key) const;
    ucs_status_t flush() const;

    owned<ucp_mem_h> map(const app_buffer& buffer) const;
    /// Device memory from UCX itself, which must go before this stack does.
    allocation allocate_on_device(size_t size) const;
    byte_vector pack(ucp_mem_h memh) const;
    owned<ucp_rkey_h> unpack(const byte_vector& packed) const;

private:
    ucp_stack(peer_channel* channel, ucp_options options);
    byte_vector address() const;
    void connect(const byte_vector& address, ucp_err_handling_mode_t error_mode);
    void accept_active_messages();

    peer_channel* channel_;
    owned<ucp_context_h> context_;
    owned<ucp_worker_h> worker_;
    ucp_ep_h ep_ = nullptr;
    ucs_status_t endpoint_error_ = UCS_OK;
    std::deque<void*> arrived_;
};

/// Called on both ranks: exposes rank 1's buffer to rank 0's puts and gets, until destroyed.
class ucp_window
{
public:
    ucp_window(const ucp_stack& ucp, peer_channel& channel, int rank, const app_buffer& buffer);

    /// On rank 0, a put or get of `local` and a flush. Returns on both ranks when that is done.
    ucs_status_t transfer(rma_op direction, local_span local) const;

    uint64_t address() const { return address_; }
    ucp_rkey_h key() const { return key_.get(); }

private:
    const ucp_stack& ucp_;
    peer_channel& channel_;
    owned<ucp_mem_h> memh_;
    owned<ucp_rkey_h> key_;
    uint64_t address_ = 0;
};

/// The type that UCP finds for this memory.
ucs_memory_type_t type_seen_by(const ucp_stack& ucp, const app_buffer& buffer);

} // namespace ucxze::test
