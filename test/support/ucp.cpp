#include "test/support/ucp.h"

#include <gtest/gtest.h>

#include <cstdio>
#include <exception>

namespace ucxze::test
{
namespace
{

constexpr unsigned active_message_id = 1;

} // namespace

ucp_request_param_t parameters(const local_span& data)
{
    ucp_request_param_t params{};
    if (data.memh != nullptr) {
        params.op_attr_mask = UCP_OP_ATTR_FIELD_MEMH;
        params.memh = static_cast<ucp_mem_h>(data.memh);
    }
    if (data.stated_type != UCS_MEMORY_TYPE_UNKNOWN) {
        params.op_attr_mask |= UCP_OP_ATTR_FIELD_MEMORY_TYPE;
        params.memory_type = data.stated_type;
    }
    if (data.is_iov) {
        params.op_attr_mask |= UCP_OP_ATTR_FIELD_DATATYPE;
        params.datatype = ucp_dt_make_iov();
    }
    return params;
}

ucp_stack::ucp_stack(ucp_options options) : ucp_stack(nullptr, options) {}

ucp_stack::ucp_stack(peer_channel& channel, ucp_options options) : ucp_stack(&channel, options) {}

ucp_stack::ucp_stack(peer_channel* channel, ucp_options options) : channel_(channel)
{
    ucp_params_t params{};
    params.field_mask = UCP_PARAM_FIELD_FEATURES | UCP_PARAM_FIELD_MT_WORKERS_SHARED;
    params.features = options.features;
    params.mt_workers_shared = options.thread_mode == UCS_THREAD_MODE_MULTI ? 1 : 0;
    ucp_context_h new_context = nullptr;
    ucp_config_t* config = nullptr;
    CHECKED(ucp_config_read(nullptr, nullptr, &config));
    const owned<ucp_config_t*> read(config, ucp_config_release);
    // In a way that the environment does not show.
    if (const std::string setting = variable("TEST_UCP_MODIFY"); !setting.empty()) {
        const size_t equals = setting.find('=');
        CHECKED(ucp_config_modify(config, setting.substr(0, equals).c_str(), &setting[equals + 1]));
    }
    CHECKED(ucp_init(&params, config, &new_context));
    context_ = {new_context, ucp_cleanup};

    ucp_worker_params_t worker_params{};
    worker_params.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE;
    worker_params.thread_mode = options.thread_mode;
    ucp_worker_h new_worker = nullptr;
    CHECKED(ucp_worker_create(new_context, &worker_params, &new_worker));
    worker_ = {new_worker, ucp_worker_destroy};
    if ((options.features & UCP_FEATURE_AM) != 0) {
        accept_active_messages();
    }

    if (channel == nullptr) {
        connect(address(), options.error_mode);
        return;
    }
    channel->send_bytes(address());
    connect(channel->receive_bytes(), options.error_mode);
    channel->while_waiting = [new_worker] { ucp_worker_progress(new_worker); };
}

ucp_stack::~ucp_stack()
{
    // After a failure, destroying the worker takes the endpoint with it.
    if (std::uncaught_exceptions() == 0 && endpoint_error_ == UCS_OK) {
        try {
            if (channel_ != nullptr) {
                channel_->barrier();
            }
            const ucp_request_param_t params{};
            wait(ucp_ep_close_nbx(ep_, &params));
            if (channel_ != nullptr) {
                channel_->barrier();
            }
        } catch (const std::exception& error) {
            std::printf("no orderly close: %s\n", error.what());
        }
    }
    if (channel_ != nullptr) {
        channel_->while_waiting = nullptr;
    }
}

void ucp_stack::force_close()
{
    ucp_request_param_t params{};
    params.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS;
    params.flags = UCP_EP_CLOSE_FLAG_FORCE;
    endpoint_error_ = UCS_ERR_CANCELED;
    wait(ucp_ep_close_nbx(ep_, &params));
}

byte_vector ucp_stack::address() const
{
    ucp_address_t* packed = nullptr;
    size_t size = 0;
    CHECKED(ucp_worker_get_address(worker(), &packed, &size));
    const auto* start = reinterpret_cast<const uint8_t*>(packed);
    byte_vector bytes(start, start + size);
    ucp_worker_release_address(worker(), packed);
    return bytes;
}

void ucp_stack::connect(const byte_vector& address, ucp_err_handling_mode_t error_mode)
{
    ucp_ep_params_t params{};
    params.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS | UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE;
    params.address = reinterpret_cast<const ucp_address_t*>(address.data());
    params.err_mode = error_mode;
    if (error_mode != UCP_ERR_HANDLING_MODE_NONE) {
        params.field_mask |= UCP_EP_PARAM_FIELD_ERR_HANDLER;
        params.err_handler = {[](void* self, ucp_ep_h, ucs_status_t status) {
                                  static_cast<ucp_stack*>(self)->endpoint_error_ = status;
                              },
                              this};
    }
    CHECKED(ucp_ep_create(worker(), &params, &ep_));
}

void ucp_stack::accept_active_messages()
{
    ucp_am_handler_param_t handler{};
    handler.field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_FLAGS |
                         UCP_AM_HANDLER_PARAM_FIELD_CB | UCP_AM_HANDLER_PARAM_FIELD_ARG;
    handler.id = active_message_id;
    handler.flags = UCP_AM_FLAG_WHOLE_MSG | UCP_AM_FLAG_PERSISTENT_DATA;
    handler.arg = this;
    handler.cb = [](void* self, const void*, size_t, void* data, size_t,
                    const ucp_am_recv_param_t*) {
        static_cast<ucp_stack*>(self)->arrived_.push_back(data);
        return UCS_INPROGRESS;
    };
    CHECKED(ucp_worker_set_am_recv_handler(worker(), &handler));
}

void ucp_stack::progress_until(const char* what, const std::function<bool()>& done) const
{
    wait_until(what, [&] {
        while (!done() && ucp_worker_progress(worker()) > 0) {
        }
        return done();
    });
}

ucs_status_t ucp_stack::wait(ucs_status_ptr_t request) const
{
    if (!UCS_PTR_IS_PTR(request)) {
        return UCS_PTR_STATUS(request);
    }
    const owned<void*> owner(request, ucp_request_free);
    progress_until("a UCP request",
                   [request] { return ucp_request_check_status(request) != UCS_INPROGRESS; });
    return ucp_request_check_status(request);
}

ucs_status_t ucp_stack::wait_all(const std::vector<ucs_status_ptr_t>& requests) const
{
    ucs_status_t first_error = UCS_OK;
    for (ucs_status_ptr_t request : requests) {
        const ucs_status_t status = wait(request);
        first_error = first_error == UCS_OK ? status : first_error;
    }
    return first_error;
}

ucs_status_ptr_t ucp_stack::send(local_span data, ucp_tag_t tag) const
{
    const ucp_request_param_t params = parameters(data);
    return ucp_tag_send_nbx(ep_, data.data, data.size, tag, &params);
}

ucs_status_ptr_t ucp_stack::receive(local_span data, ucp_tag_t tag) const
{
    const ucp_request_param_t params = parameters(data);
    return ucp_tag_recv_nbx(worker(), data.data, data.size, tag, ~ucp_tag_t{0}, &params);
}

ucp_request_param_t active_parameters(const local_span& data)
{
    ucp_request_param_t params = parameters(data);
    // Earlier releases crash in receiving a kept message of several fragments, on any memory.
    if (!UCXZE_UCX_SINCE(22) && (data.is_iov || data.size > 4 * kib)) {
        params.op_attr_mask |= UCP_OP_ATTR_FIELD_FLAGS;
        params.flags = UCP_AM_SEND_FLAG_RNDV;
    }
    return params;
}

ucs_status_ptr_t ucp_stack::send_active(local_span data) const
{
    const ucp_request_param_t params = active_parameters(data);
    return ucp_am_send_nbx(ep_, active_message_id, nullptr, 0, data.data, data.size, &params);
}

ucs_status_ptr_t ucp_stack::receive_active(local_span data)
{
    progress_until("an active message", [this] { return !arrived_.empty(); });
    void* descriptor = arrived_.front();
    arrived_.pop_front();
    const ucp_request_param_t params = parameters(data);
    return ucp_am_recv_data_nbx(worker(), descriptor, data.data, data.size, &params);
}

ucs_status_ptr_t ucp_stack::post(rma_op direction, local_span local, uint64_t address,
                                 ucp_rkey_h key) const
{
    const ucp_request_param_t params = parameters(local);
    return direction == rma_op::put
               ? ucp_put_nbx(ep_, local.data, local.size, address, key, &params)
               : ucp_get_nbx(ep_, local.data, local.size, address, key, &params);
}

ucs_status_t ucp_stack::flush() const
{
    const ucp_request_param_t params{};
    return wait(ucp_ep_flush_nbx(ep_, &params));
}

owned<ucp_mem_h> ucp_stack::map(const app_buffer& buffer) const
{
    ucp_mem_map_params_t params{};
    params.field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH;
    params.address = buffer.data();
    params.length = buffer.size();
    ucp_mem_h memh = nullptr;
    CHECKED(ucp_mem_map(context(), &params, &memh));
    return {memh, [owner = context()](ucp_mem_h handle) { ucp_mem_unmap(owner, handle); }};
}

allocation ucp_stack::allocate_on_device(size_t size) const
{
    ucp_mem_map_params_t params{};
    params.field_mask = UCP_MEM_MAP_PARAM_FIELD_LENGTH | UCP_MEM_MAP_PARAM_FIELD_FLAGS |
                        UCP_MEM_MAP_PARAM_FIELD_MEMORY_TYPE;
    params.length = size;
    params.flags = UCP_MEM_MAP_ALLOCATE;
    params.memory_type = UCS_MEMORY_TYPE_ZE_DEVICE;
    ucp_mem_h memh = nullptr;
    CHECKED(ucp_mem_map(context(), &params, &memh));
    ucp_mem_attr_t made{};
    made.field_mask = UCP_MEM_ATTR_FIELD_ADDRESS;
    CHECKED(ucp_mem_query(memh, &made));
    return {made.address, [this, memh](void*) { EXPECT_OK(ucp_mem_unmap(context(), memh)); }};
}

byte_vector ucp_stack::pack(ucp_mem_h memh) const
{
    void* packed = nullptr;
    size_t size = 0;
    CHECKED(ucp_rkey_pack(context(), memh, &packed, &size));
    const owned<void*> owner(packed, ucp_rkey_buffer_release);
    return {static_cast<uint8_t*>(packed), static_cast<uint8_t*>(packed) + size};
}

owned<ucp_rkey_h> ucp_stack::unpack(const byte_vector& packed) const
{
    ucp_rkey_h key = nullptr;
    CHECKED(ucp_ep_rkey_unpack(ep_, packed.data(), &key));
    return {key, ucp_rkey_destroy};
}

ucp_window::ucp_window(const ucp_stack& ucp, peer_channel& channel, int rank,
                       const app_buffer& buffer)
    : ucp_(ucp), channel_(channel)
{
    if (rank == 0) {
        address_ = channel.receive<uint64_t>();
        key_ = ucp.unpack(channel.receive_bytes());
    } else {
        memh_ = ucp.map(buffer);
        channel.send(buffer.address());
        channel.send_bytes(ucp.pack(memh_.get()));
    }
}

ucs_status_t ucp_window::transfer(rma_op direction, local_span local) const
{
    ucs_status_t status = UCS_OK;
    if (key_) {
        status = ucp_.wait(ucp_.post(direction, local, address_, key()));
        status = status == UCS_OK ? ucp_.flush() : status;
    }
    channel_.barrier();
    return status;
}

ucs_memory_type_t type_seen_by(const ucp_stack& ucp, const app_buffer& buffer)
{
    ucp_mem_attr_t attributes{};
    attributes.field_mask = UCP_MEM_ATTR_FIELD_MEM_TYPE;
    CHECKED(ucp_mem_query(ucp.map(buffer).get(), &attributes));
    return attributes.mem_type;
}

} // namespace ucxze::test
