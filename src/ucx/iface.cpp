#include "ucx/iface.h"

#include "ucx/scatter_gather.h"

#include <sys/eventfd.h>
#include <ucs/sys/uid.h>
#include <unistd.h>

#include <cstring>

namespace ucxze
{
namespace
{

// Addresses come unaligned.
template <typename Value>
Value read_address(const void* packed)
{
    Value value;
    std::memcpy(&value, packed, sizeof(value));
    return value;
}

template <typename Value>
ucs_status_t write_address(void* packed, const Value& value)
{
    std::memcpy(packed, &value, sizeof(value));
    return UCS_OK;
}

iface_address new_address(const abi::md& domain)
{
    static std::atomic<uint32_t> instances;
    return {static_cast<const md&>(domain).shared->process_id(), instances++, getpid()};
}

// What estimates assume until the driver has started, and of a peer's GPU where there is none.
const device& typical_gpu()
{
    static const auto& driver = *new ze_driver{};
    static const auto& gpu = *new device{
        .driver = &driver, .name = {}, .model = {}, .pci = {}, .groups = {queue_group{0, 1}}};
    return gpu;
}

} // namespace

completion completion_for(uct_completion_t* counted)
{
    const auto count_down = [](void* argument, ucs_status_t status) {
        auto& ended = *static_cast<uct_completion_t*>(argument);
        if (status == UCS_OK && ended.status == UCS_OK) {
            return complete(ended, status);
        }
        const ucp_habits::failure_watch watch(ended);
        complete(ended, status);
    };
    return counted != nullptr ? completion{count_down, counted} : completion{};
}

ep::ep(iface& owner, const iface_address& peer)
    : abi::base_ep{{&owner.super}, nullptr}, owner(owner), peer(peer)
{
}

ep_queue& ep::open_queue()
{
    const bool is_local = peer.process_id == owner.address_.process_id;
    queue_ =
        &owner.work().open_queue(is_local ? "this process" : format("peer process %d", peer.pid));
    return *queue_;
}

ep::~ep()
{
    if (failure_ != UCS_OK) {
        ucs_callbackq_remove_oneshot(&owner.worker_->progress_q, this, returning<1>{}, nullptr);
    }
    if (queue_ != nullptr) {
        owner.work().close_queue(*queue_);
    }
}

void ep::report_failure(ucs_status_t status)
{
    if (failure_ != UCS_OK) {
        return;
    }
    failure_ = status;
    const auto report = [](void* argument) noexcept {
        auto& self = *static_cast<ep*>(argument);
        abi::uct_iface_handle_ep_err(self.super.iface, &self.super, self.failure_);
        return 1U;
    };
    ucs_callbackq_add_oneshot(&owner.worker_->progress_q, this, report, this);
}

struct iface::entry_points {
    static constexpr unsigned both_ways = UCT_PROGRESS_SEND | UCT_PROGRESS_RECV;

    template <typename Work>
    static ucs_status_t with(uct_iface_h handle, Work work) noexcept
    {
        iface& self = of(handle);
        return guarded(self.name(), [&] { return work(self); });
    }

    static ucs_status_t query(uct_iface_h handle, uct_iface_attr_t* attributes) noexcept
    {
        iface& self = of(handle);
        abi::uct_base_iface_query(&self, attributes);
        attributes->device_addr_len = sizeof(uint64_t);
        attributes->iface_addr_len = sizeof(iface_address);
#if UCXZE_UCX_SINCE(22)
        attributes->ctl_device = UCS_SYS_DEVICE_ID_UNKNOWN;
#endif
        auto& can = attributes->cap;
        can.flags = UCT_IFACE_FLAG_CONNECT_TO_IFACE | UCT_IFACE_FLAG_PUT_ZCOPY |
                    UCT_IFACE_FLAG_GET_ZCOPY | UCT_IFACE_FLAG_PENDING |
                    UCT_IFACE_FLAG_ERRHANDLE_PEER_FAILURE;
        can.event_flags = UCT_IFACE_FLAG_EVENT_SEND_COMP | UCT_IFACE_FLAG_EVENT_FD |
                          ucp_habits::event_for_tag_lanes;
        can.put.max_zcopy = can.get.max_zcopy = SIZE_MAX;
        can.put.max_iov = can.get.max_iov = 1;
        can.put.opt_zcopy_align = can.get.opt_zcopy_align = 1;
        can.put.align_mtu = can.get.align_mtu = 1;
        const route_cost cost = *self.estimate({});
        attributes->overhead = cost.overhead;
        attributes->latency = {cost.latency, 0};
        attributes->bandwidth = {.dedicated = cost.bandwidth, .shared = 0};
        self.describe(*attributes);
        return UCS_OK;
    }

    static ucs_status_t estimate_perf(uct_iface_h handle, abi::perf_attr* perf) noexcept
    {
        using abi::ep_operation;
        using abi::perf_attr;
        const auto has = [perf](uint64_t field) { return (perf->field_mask & field) != 0; };
        const auto kind = [&](uint64_t field, const ucs_memory_type_t& type) {
            return has(field) && type != UCS_MEMORY_TYPE_UNKNOWN ? from_ucx(type)
                                                                 : memory_kind::device;
        };
        const ep_operation operation =
            has(perf_attr::field_operation) ? perf->operation : ep_operation::put_zcopy;
        const bool is_get =
            operation == ep_operation::get_short || operation == ep_operation::get_zcopy;
        const std::optional<route_cost> cost = of(handle).estimate({
            .way = is_get ? direction::get : direction::put,
            .local = kind(perf_attr::field_local_memory_type, perf->local_memory_type),
            .remote = kind(perf_attr::field_remote_memory_type, perf->remote_memory_type),
            .is_short =
                operation == ep_operation::get_short || operation == ep_operation::put_short,
            .is_for_lane = of(handle).serves_ucp && ucp_habits::is_comparing_lanes(*perf),
        });
        if (!cost) {
            return UCS_ERR_UNSUPPORTED;
        }
        perf->send_pre_overhead = cost->overhead;
        perf->send_post_overhead = 0;
        perf->recv_overhead = 0;
        perf->bandwidth = {.dedicated = cost->bandwidth, .shared = 0};
#if UCXZE_UCX_SINCE(19)
        perf->path_bandwidth = perf->bandwidth;
#endif
        perf->latency = {cost->latency, 0};
        perf->max_inflight_eps = SIZE_MAX;
        perf->flags = 0;
        return UCS_OK;
    }

    static int is_reachable(uct_iface_h handle, const abi::reachable_params* params) noexcept
    {
        using abi::reachable_params;
        const char* cause = nullptr;
        if ((params->field_mask & reachable_params::field_iface_addr) == 0 ||
            params->iface_addr == nullptr) {
            cause = "no interface address";
        } else if ((params->field_mask & reachable_params::field_device_addr) != 0 &&
                   params->device_addr != nullptr &&
                   read_address<uint64_t>(params->device_addr) != ucs_get_system_id()) {
            cause = "another node";
        } else {
            cause = of(handle).why_unreachable(read_address<iface_address>(params->iface_addr));
        }
        constexpr uint64_t text =
            reachable_params::field_info_string | reachable_params::field_info_string_length;
        if (cause != nullptr && (params->field_mask & text) == text) {
            std::snprintf(params->info_string, params->info_string_length, "%s", cause);
        }
        return cause == nullptr ? 1 : 0;
    }

    static int is_connected(uct_ep_h handle, const abi::connected_params* params) noexcept
    {
        const bool is_same =
            (params->field_mask & abi::connected_params::field_iface_addr) != 0 &&
            std::memcmp(params->iface_addr, &ep::of(handle).peer, sizeof(iface_address)) == 0;
        return is_same ? 1 : 0;
    }

    static ucs_status_t create_ep(const uct_ep_params_t* params, uct_ep_h* created) noexcept
    {
        return with(params->iface, [&](iface& self) {
            if ((params->field_mask & UCT_EP_PARAM_FIELD_IFACE_ADDR) == 0 ||
                params->iface_addr == nullptr) {
                throw error(UCS_ERR_INVALID_PARAM,
                            "an endpoint needs its peer's interface address");
            }
            const auto peer = read_address<iface_address>(params->iface_addr);
            if (const char* cause = self.why_unreachable(peer)) {
                throw error(UCS_ERR_UNREACHABLE, format("the peer is %s", cause));
            }
            *created = &(new ep(self, peer))->super;
            return UCS_OK;
        });
    }

    static unsigned progress(uct_iface_h handle) noexcept
    {
        unsigned count = 0;
        with(handle, [&count](iface& self) {
            self.serve_peers();
            count = self.work_ && self.work_->has_work() ? self.progress() : 0;
            return UCS_OK;
        });
        return count;
    }

    // Until the driver starts there is nothing to poll for, and a call in each progress would slow
    // the host's messages down.
    static void enable_progress(uct_iface_h handle, unsigned flags) noexcept
    {
        iface& self = of(handle);
        if (self.postponed_progress_) {
            *self.postponed_progress_ |= flags;
        } else {
            abi::uct_base_iface_progress_enable(handle, flags);
        }
    }

    static void disable_progress(uct_iface_h handle, unsigned flags) noexcept
    {
        if (std::optional<unsigned>& postponed = of(handle).postponed_progress_) {
            *postponed &= ~(flags & both_ways);
        }
        abi::uct_base_iface_progress_disable(handle, flags);
    }

    static unsigned resume_progress(void* argument) noexcept
    {
        iface& self = *static_cast<iface*>(argument);
        if (const unsigned flags = *std::exchange(self.postponed_progress_, {});
            (flags & both_ways) != 0) {
            abi::uct_base_iface_progress_enable(&self.super, flags);
        }
        return 1;
    }

    static void close(uct_iface_h handle) noexcept
    {
        iface& self = of(handle);
        disable_progress(handle, both_ways);
        if (!std::exchange(self.is_closing_, true) && self.callback_depth_ == 0) {
            delete &self;
        }
    }

    static constexpr abi::iface_internal_ops internal = scatter_gather::add_to({
        .iface_estimate_perf = estimate_perf,
        .iface_is_reachable_v2 = is_reachable,
        .ep_is_connected = is_connected,
    });
};

uct_iface_ops_t iface::common_ops()
{
    using calls = entry_points;
    uct_iface_ops_t ops{};
    ops.ep_put_short = unsupported;
    ops.ep_get_short = unsupported;
    ops.ep_check = unsupported;
    // No operation is ever refused for want of resources, so none has to pend.
    ops.ep_pending_add = returning<UCS_ERR_BUSY>{};
    ops.ep_pending_purge = nothing_to_do;
    ops.ep_flush = [](uct_ep_h handle, unsigned, uct_completion_t* completion) noexcept {
        return calls::with(handle->iface, [&](iface& self) {
            ep_queue* const queue = ep::of(handle).queue_;
            return queue != nullptr ? self.work_->flush(queue, completion_for(completion)) : UCS_OK;
        });
    };
    ops.iface_flush = [](uct_iface_h handle, unsigned, uct_completion_t* completion) noexcept {
        return calls::with(handle, [&](iface& self) {
            return self.work_ ? self.work_->flush(nullptr, completion_for(completion)) : UCS_OK;
        });
    };
    ops.ep_fence = [](uct_ep_h handle, unsigned) noexcept {
        return calls::with(handle->iface, [&](iface& self) {
            if (ep_queue* const queue = ep::of(handle).queue_) {
                self.work_->fence(queue);
            }
            return UCS_OK;
        });
    };
    ops.iface_fence = [](uct_iface_h handle, unsigned) noexcept {
        return calls::with(handle, [](iface& self) {
            if (self.work_) {
                self.work_->fence(nullptr);
            }
            return UCS_OK;
        });
    };
    ops.ep_create = calls::create_ep;
    ops.ep_destroy = [](uct_ep_h handle) noexcept { delete &ep::of(handle); };
    ops.iface_progress_enable = calls::enable_progress;
    ops.iface_progress_disable = calls::disable_progress;
    ops.iface_progress = calls::progress;
    ops.iface_event_fd_get = [](uct_iface_h handle, int* fd) noexcept {
        return calls::with(handle, [fd](iface& self) {
            *fd = self.event_fd();
            return UCS_OK;
        });
    };
    ops.iface_event_arm = [](uct_iface_h handle, unsigned) noexcept {
        return calls::with(handle, [](iface& self) {
            self.was_armed_early_ = !self.work_;
            return self.work_ ? self.work_->arm(self.event_fd()) : UCS_OK;
        });
    };
    ops.iface_close = calls::close;
    ops.iface_query = calls::query;
    ops.iface_get_device_address = [](uct_iface_h, uct_device_addr_t* packed) noexcept {
        return write_address(packed, ucs_get_system_id());
    };
    ops.iface_get_address = [](uct_iface_h handle, uct_iface_addr_t* packed) noexcept {
        return write_address(packed, of(handle).address_);
    };
    ops.iface_is_reachable = abi::uct_base_iface_is_reachable;
    return ops;
}

iface::iface(transport which, const uct_iface_ops_t& ops, const arguments& opened,
             size_t most_batches, size_t most_callbacks)
    : abi::base_iface{}, serves_ucp(ucp_habits::is_opening(*opened.params)),
      address_(new_address(*opened.domain)), transport_(which), worker_(opened.worker),
      most_batches_(most_batches), most_callbacks_(most_callbacks)
{
    if (has_gpu()) {
        start_work(); // so that a failure shows here
    }
    int initialised_levels = 1;
    const ucs_status_t status = abi::uct_base_iface_t_init(
        this, &abi::uct_base_iface_t_class, &initialised_levels, &ops, &entry_points::internal,
        opened.domain, opened.worker, opened.params, opened.config, ucs_stats_get_root(), name());
    if (status != UCS_OK) {
        throw error(status, format("UCX refused the interface: %s", ucs_status_string(status)));
    }
    if (!work_) {
        postponed_progress_ = 0;
        // The driver may start on any thread, and this gets to the worker's own.
        on_driver_start_.emplace([this] {
            ucs_callbackq_add_oneshot(&worker_->progress_q, this, entry_points::resume_progress,
                                      this);
        });
    }
}

iface::~iface()
{
    on_driver_start_.reset();
    ucs_callbackq_remove_oneshot(
        &worker_->progress_q, this, [](const ucs_callbackq_elem_t*, void*) { return 1; }, nullptr);
    const bool can_work = work_ && !process_life::is_forked_child();
    const bool is_drained = !work_ || (can_work && work_->drain());
    // UCP closes its interfaces last, when its requests can no longer take a callback.
    while (!serves_ucp && can_work && work_->deliver_one()) {
    }
    if (!is_drained) {
        abandon(std::move(work_));
    }
    ucs_class_call_cleanup_chain(&abi::uct_base_iface_t_class, static_cast<abi::base_iface*>(this),
                                 -1);
}

scheduler& iface::start_work()
{
    core_ = &plugin_->gpu_core.start();
    work_ = std::make_unique<scheduler>(transport_, core_->for_transfers(), most_batches_);
    if (was_armed_early_) {
        work_->arm(event_fd());
    }
    return *work_;
}

int iface::event_fd()
{
    if (!event_fd_) {
        event_fd_ = file_descriptor(eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC), "eventfd");
    }
    return event_fd_.get();
}

unsigned iface::progress()
{
    if (posts_.is_going_on()) {
        return 0;
    }
    const unsigned ended = work_->poll();
    ++callback_depth_;
    size_t left = std::min<size_t>(ended, most_callbacks_);
    while (left > 0 && !is_closing_ && work_->deliver_one()) {
        --left;
    }
    if (--callback_depth_ == 0 && is_closing_) {
        delete this; // a callback has closed the interface
    }
    return ended;
}

void iface::classify(buffer& side, uintptr_t address, size_t bytes, const memh* registered)
{
    // A virtual range may be mapped anew under its registration.
    if (registered != nullptr && !registered->memory.is_virtual &&
        registered->covers(address, bytes) && registered->memory.contains(address, bytes)) {
        return side.set(registered->memory, address, bytes);
    }
    side.set(parts().memory.verify_whole(address, bytes), address, bytes);
}

size_t iface::length_of(const uct_iov_t* iov, size_t count)
{
    if (count > 1 || (count == 1 && iov->count > 1 && iov->stride != iov->length)) {
        throw error(UCS_ERR_INVALID_PARAM,
                    "an operation takes one contiguous buffer (max_iov is 1)");
    }
    return count == 0 ? 0 : iov->length * iov->count;
}

bool iface::classify(copy_request& request, direction way, const uct_iov_t* iov, size_t count)
{
    request.bytes = length_of(iov, count);
    if (request.bytes > 0) {
        classify(request.local(way), reinterpret_cast<uintptr_t>(iov->buffer), request.bytes,
                 static_cast<const memh*>(iov->memh));
    }
    return request.bytes > 0;
}

route_cost iface::cost_between(const question& asked, const device* local_gpu,
                               const device* remote_gpu) const
{
    place from = place::of(asked.local, local_gpu != nullptr ? *local_gpu : typical_gpu());
    place to = place::of(asked.remote, remote_gpu != nullptr ? *remote_gpu : typical_gpu());
    if (asked.way == direction::get) {
        std::swap(from, to);
    }
    const route_facts facts{.peers_reach = true,
                            .cpu_mapped = asked.is_short && remote_gpu != nullptr &&
                                          plugin_->gpu_core.find()->probed.may_map(*remote_gpu)};
    return cost_of(choose_route(from, to, 1, facts, plugin_->config), plugin_->config);
}

} // namespace ucxze
