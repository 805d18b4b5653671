// UCP's tagged messages, and its put and get. Neither is told a buffer's memory type.
#include "contrib/benchmark/programs/release_stack.h"
#include "contrib/benchmark/programs/two_sided.h"

#include <ucp/api/ucp.h>

namespace bench
{
namespace
{

constexpr ucp_request_param_t defaults = {};

/// A worker with an endpoint to the other process, or to itself if there is none.
class connection
{
public:
    connection(const link_setup& setup, uint64_t features)
    {
        ucp_params_t context_parameters = {};
        context_parameters.field_mask = UCP_PARAM_FIELD_FEATURES;
        context_parameters.features = features;
        UCX_OR_THROW(ucp_init, &context_parameters, nullptr, &context);
        owned.add(ucp_cleanup, context);

        ucp_worker_params_t worker_parameters = {};
        UCX_OR_THROW(ucp_worker_create, context, &worker_parameters, &worker);
        owned.add(ucp_worker_destroy, worker);

        std::string address = other_address(setup.processes);
        ucp_ep_params_t parameters = {};
        parameters.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS;
        parameters.address = reinterpret_cast<const ucp_address_t*>(address.data());
        if (setup.first.scattered) {
            parameters.field_mask |=
                UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE | UCP_EP_PARAM_FIELD_ERR_HANDLER;
            parameters.err_mode = UCP_ERR_HANDLING_MODE_PEER;
            parameters.err_handler.cb = [](void*, ucp_ep_h, ucs_status_t) {}; // requests report it
        }
        UCX_OR_THROW(ucp_ep_create, worker, &parameters, &ep);
    }

    void track(ucs_status_ptr_t request)
    {
        if (UCS_PTR_IS_PTR(request)) {
            requests_.push_back(request);
        } else {
            check_ucx(UCS_PTR_STATUS(request), "starting a transfer");
        }
    }

    void wait_for_all()
    {
        for (void* request : requests_) {
            ucs_status_t status = ucp_request_check_status(request);
            for (; status == UCS_INPROGRESS; status = ucp_request_check_status(request)) {
                ucp_worker_progress(worker);
            }
            ucp_request_free(request);
            check_ucx(status, "a transfer");
        }
        requests_.clear();
    }

    std::function<void()> progress() const
    {
        return [this] { ucp_worker_progress(worker); };
    }

    ucp_context_h context = nullptr;
    ucp_worker_h worker = nullptr;
    ucp_ep_h ep = nullptr;
    release_stack owned;

private:
    std::string other_address(team& processes) const
    {
        ucp_address_t* address = nullptr;
        size_t size = 0;
        UCX_OR_THROW(ucp_worker_get_address, worker, &address, &size);
        std::string own(reinterpret_cast<char*>(address), size);
        ucp_worker_release_address(worker, address);
        std::string first = processes.broadcast(0, own, {});
        std::string last = processes.broadcast(processes.size() - 1, own, {});
        return processes.own_index() == 0 ? last : first;
    }

    std::vector<void*> requests_;
};

class tagged_messages final : public two_sided_link
{
public:
    explicit tagged_messages(const link_setup& setup)
        : two_sided_link(setup.processes), ucp_(setup, UCP_FEATURE_TAG)
    {
    }

    std::function<void()> meanwhile() override { return ucp_.progress(); }

    void notice(void* allocation) override
    {
        void* request =
            ucp_tag_recv_nbx(ucp_.worker, allocation, 1, whole_tag, whole_tag, &defaults);
        if (!UCS_PTR_IS_PTR(request)) {
            throw std::runtime_error("a receive that nothing matches did not stay pending");
        }
        ucp_request_cancel(ucp_.worker, request);
        ucp_request_free(request);
    }

private:
    static constexpr ucp_tag_t whole_tag = ~ucp_tag_t{0};

    void receive(void* buffer, size_t size, unsigned /*from*/, int tag) override
    {
        ucp_.track(ucp_tag_recv_nbx(ucp_.worker, buffer, size, tag, whole_tag, &defaults));
    }

    void send(const void* buffer, size_t size, unsigned /*to*/, int tag) override
    {
        ucp_.track(ucp_tag_send_nbx(ucp_.ep, buffer, size, tag, &defaults));
    }

    void wait_for_all() override { ucp_.wait_for_all(); }

    connection ucp_;
};

/// Only the remote arena is mapped; local buffers come without a memory handle.
class puts_and_gets final : public link
{
public:
    explicit puts_and_gets(const link_setup& setup)
        : starts_(setup.processes.own_index() == 0), sleeps_(setup.first.scattered),
          ucp_(setup, UCP_FEATURE_RMA)
    {
        flush();
        setup.processes.broadcast(0, {}, ucp_.progress()); // wire-up needs both sides awake
        // So does the flush of a TCP lane that has acknowledged the other side's flush.
        if (starts_) {
            flush();
        }
        setup.processes.broadcast(0, {}, ucp_.progress());
        for (const flow& route : setup.first.flows) {
            remotes_.emplace_back(setup, route, [this](const arena& own) { return pack(own); });
            if (starts_) {
                UCX_OR_THROW(ucp_ep_rkey_unpack, ucp_.ep, remotes_.back().packed_key().data(),
                             &keys_.emplace_back());
                ucp_.owned.add(ucp_rkey_destroy, keys_.back());
            }
        }
    }

    void run(std::span<const transfer> round) override
    {
        if (!starts_) {
            return;
        }
        for (const transfer& one : round) {
            size_t size = one.where.size;
            uint64_t remote = remotes_[one.flow_index].address_of(one.where);
            ucp_rkey_h key = keys_[one.flow_index];
            ucp_.track(one.where.route->is_get
                           ? ucp_get_nbx(ucp_.ep, one.destination, size, remote, key, &defaults)
                           : ucp_put_nbx(ucp_.ep, one.source, size, remote, key, &defaults));
        }
        flush();
    }

    std::function<void()> meanwhile() override { return sleeps_ ? nullptr : ucp_.progress(); }

private:
    void flush()
    {
        ucp_.track(ucp_ep_flush_nbx(ucp_.ep, &defaults));
        ucp_.wait_for_all();
    }

    std::string pack(const arena& own)
    {
        ucp_mem_map_params_t parameters = {};
        parameters.field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH;
        parameters.address = own.base;
        parameters.length = own.size;
        ucp_mem_h memh = nullptr;
        UCX_OR_THROW(ucp_mem_map, ucp_.context, &parameters, &memh);
        ucp_.owned.add(ucp_mem_unmap, ucp_.context, memh);

        void* buffer = nullptr;
        size_t size = 0;
        UCX_OR_THROW(ucp_rkey_pack, ucp_.context, memh, &buffer, &size);
        std::string packed(static_cast<char*>(buffer), size);
        ucp_rkey_buffer_release(buffer);
        return packed;
    }

    const bool starts_;
    const bool sleeps_;
    connection ucp_;
    std::vector<remote_arena> remotes_;
    std::vector<ucp_rkey_h> keys_;
};

} // namespace

std::unique_ptr<link> tag_link(const link_setup& setup)
{
    return std::make_unique<tagged_messages>(setup);
}

std::unique_ptr<link> rma_link(const link_setup& setup)
{
    return std::make_unique<puts_and_gets>(setup);
}

} // namespace bench
