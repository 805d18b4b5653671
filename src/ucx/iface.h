// What the interfaces and endpoints of both transports share. As in all of UCT, one thread at a
// time may call an interface and its endpoints.
#pragma once

#include "base/transfer/scheduler.h"
#include "ucx/md.h"
#include "ucx/ucp_habits.h"

namespace ucxze
{

struct iface_address {
    uint64_t process_id;
    uint32_t instance;
    int32_t pid; // for messages only: containers repeat pids
};

// Counts down a UCT completion, which may be null.
completion completion_for(uct_completion_t* counted);

class iface;

class ep : public abi::base_ep
{
public:
    ep(iface& owner, const iface_address& peer);
    ep(const ep&) = delete;
    ep& operator=(const ep&) = delete;
    ~ep();

    static ep& of(uct_ep_h handle)
    {
        return static_cast<ep&>(*reinterpret_cast<abi::base_ep*>(handle));
    }

    // Calls the interface's error handler from the worker's next progress, once.
    void report_failure(ucs_status_t status);

    // Made on first use, as the interface's work is.
    ep_queue& queue() { return queue_ != nullptr ? *queue_ : open_queue(); }

    iface& owner;
    const iface_address peer;

private:
    friend class iface;

    ep_queue& open_queue();

    ep_queue* queue_ = nullptr;
    ucs_status_t failure_ = UCS_OK;
};

class iface : public abi::base_iface
{
public:
    struct arguments {
        abi::md* domain;
        uct_worker_h worker;
        const uct_iface_params_t* params;
        const abi::iface_config* config;
    };

    iface(const iface&) = delete;
    iface& operator=(const iface&) = delete;
    virtual ~iface();

    static iface& of(uct_iface_h handle)
    {
        return static_cast<iface&>(*reinterpret_cast<abi::base_iface*>(handle));
    }

    // Everything but the puts and gets.
    static uct_iface_ops_t common_ops();

    const char* name() const { return name_of(transport_); }
    // Until it is true, there is only host memory, and no operation is outstanding.
    bool has_gpu() { return work_ || plugin_->gpu_core.find() != nullptr; }
    // Each of these starts the driver.
    core& parts()
    {
        work();
        return *core_;
    }
    scheduler& work() { return work_ ? *work_ : start_work(); }

    // Of a zero-copy operation. Throws unless it has one contiguous buffer, or none.
    static size_t length_of(const uct_iov_t* iov, size_t count);

    // Describes a buffer of this process. Throws if it overruns its allocation.
    void classify(buffer& side, uintptr_t address, size_t bytes, const memh* registered = nullptr);
    // Sets the length and the local side of a zero-copy operation. False if it has no bytes.
    bool classify(copy_request& request, direction way, const uct_iov_t* iov, size_t count);

    const bool serves_ucp;

protected:
    iface(transport which, const uct_iface_ops_t& ops, const arguments& opened, size_t most_batches,
          size_t most_callbacks);

    // Adds what is particular to the transport.
    virtual void describe(uct_iface_attr_t& /*attributes*/) const {}
    // In each progress, whether or not this interface has work of its own.
    virtual void serve_peers() {}
    // Null if the peer, on this node, can be reached.
    virtual const char* why_unreachable(const iface_address& peer) const = 0;
    struct question {
        direction way = direction::put;
        memory_kind local = memory_kind::device;
        memory_kind remote = memory_kind::device;
        bool is_short = false;
        bool is_for_lane = false; // see ucp_habits::is_comparing_lanes
    };
    // Empty if the transport should not be used for such a pair.
    virtual std::optional<route_cost> estimate(question asked) const = 0;

    // The cost of the route between two kinds of memory, on these devices if they are on one.
    // Both are null until the driver has started.
    route_cost cost_between(const question& asked, const device* local_gpu,
                            const device* remote_gpu) const;

    // For a moment after this, progress may leave the engines alone: see ucp_habits::post_stream.
    void expect_more_posts()
    {
        if (serves_ucp) {
            posts_.note_post();
        }
    }

    const shared_instance<plugin_state> plugin_;
    const iface_address address_;

private:
    friend class ep;
    struct entry_points;

    scheduler& start_work();
    int event_fd();
    unsigned progress();

    const transport transport_;
    uct_worker_h worker_;
    const size_t most_batches_;
    const size_t most_callbacks_;
    file_descriptor event_fd_;                   // made on first use
    std::optional<unsigned> postponed_progress_; // the flags that it was enabled with
    std::optional<driver_start::listener> on_driver_start_;
    bool was_armed_early_ = false;
    core* core_ = nullptr;
    std::unique_ptr<scheduler> work_;
    ucp_habits::post_stream posts_;
    unsigned callback_depth_ = 0;
    bool is_closing_ = false;
};

// A transport's entry for UCX. Its settings start with abi::iface_config.
template <typename Iface>
abi::tl make_transport(transport which, decltype(abi::tl::query_devices) query_devices,
                       const ucs_config_global_list_entry_t& settings)
{
    abi::tl made{};
    std::snprintf(made.name, sizeof(made.name), "%s", name_of(which));
    made.query_devices = query_devices;
    made.iface_open = [](abi::md* domain, uct_worker_h worker, const uct_iface_params_t* params,
                         const abi::iface_config* config, uct_iface_h* opened) noexcept {
        return guarded(domain->component->name, [&] {
            *opened = &(new Iface({domain, worker, params, config}))->super;
            return UCS_OK;
        });
    };
    made.config = settings;
    return made;
}

} // namespace ucxze
