// The ze_copy interface: short and zero-copy put and get within a process.
#include "base/util/config_parser.h"
#include "copy/copy.h"
#include "copy/copy_md.h"
#include "ucx/iface.h"
#include "ucx/ucp_protocols.h"

#include <climits>
#include <cstring>

namespace ucxze::copy
{
namespace
{

constexpr size_t most_batches = 16;

ucs_status_t copy_on_host(direction way, void* local, uint64_t remote, size_t bytes)
{
    void* const other = reinterpret_cast<void*>(remote);
    way == direction::put ? std::memmove(other, local, bytes) : std::memmove(local, other, bytes);
    return UCS_OK;
}

template <direction Way>
ucs_status_t copy_short(uct_ep_h handle, const void* local, unsigned bytes,
                        uint64_t remote) noexcept
{
    ep& self = ep::of(handle);
    return guarded(self.owner.name(), [&] {
        if (bytes == 0) {
            return UCS_OK;
        }
        if (!self.owner.has_gpu()) {
            return copy_on_host(Way, const_cast<void*>(local), remote, bytes);
        }
        copy_request request;
        request.bytes = bytes;
        request.ignored_by = self.owner.serves_ucp ? ucp_habits::name : nullptr;
        self.owner.classify(request.local(Way), reinterpret_cast<uintptr_t>(local), bytes);
        self.owner.classify(request.remote(Way), remote, bytes);
        return self.owner.work().run(self.queue(), std::move(request));
    });
}

template <direction Way>
ucs_status_t copy_zcopy(uct_ep_h handle, const uct_iov_t* iov, size_t count, uint64_t remote,
                        uct_rkey_t /*key*/, uct_completion_t* completion) noexcept
{
    ep& self = ep::of(handle);
    return guarded(self.owner.name(), [&] {
        if (!self.owner.has_gpu()) {
            const size_t bytes = iface::length_of(iov, count);
            return bytes > 0 ? copy_on_host(Way, iov->buffer, remote, bytes) : UCS_OK;
        }
        copy_request request;
        if (!self.owner.classify(request, Way, iov, count)) {
            return UCS_OK;
        }
        self.owner.classify(request.remote(Way), remote, request.bytes);
        if (self.owner.serves_ucp && ucp_habits::is_staging_fragment(*iov)) {
            ucp_habits::failure_watch::check_fragment(completion);
            request.ignored_by = ucp_habits::name;
        }
        return self.owner.work().post(self.queue(), std::move(request), completion_for(completion));
    });
}

class copy_iface final : public iface
{
public:
    explicit copy_iface(const arguments& opened)
        : iface(transport::copy, operations(), opened, most_batches, SIZE_MAX),
          domain_(*static_cast<const copy_md*>(opened.domain))
    {
    }

private:
    static uct_iface_ops_t operations()
    {
        uct_iface_ops_t ops = common_ops();
        ops.ep_put_short = [](uct_ep_h handle, const void* local, unsigned bytes, uint64_t remote,
                              uct_rkey_t) noexcept {
            return copy_short<direction::put>(handle, local, bytes, remote);
        };
        ops.ep_get_short = [](uct_ep_h handle, void* local, unsigned bytes, uint64_t remote,
                              uct_rkey_t) noexcept {
            return copy_short<direction::get>(handle, local, bytes, remote);
        };
        ops.ep_put_zcopy = copy_zcopy<direction::put>;
        ops.ep_get_zcopy = copy_zcopy<direction::get>;
        return ops;
    }

    void describe(uct_iface_attr_t& attributes) const override
    {
        attributes.cap.flags |= UCT_IFACE_FLAG_PUT_SHORT | UCT_IFACE_FLAG_GET_SHORT;
        attributes.cap.put.max_short = attributes.cap.get.max_short = UINT_MAX;
    }

    const char* why_unreachable(const iface_address& peer) const override
    {
        if (peer.process_id != address_.process_id) {
            return "another process";
        }
        // See ucp_habits::sole_lane_factor.
        return serves_ucp && peer.instance != address_.instance ? "another worker" : nullptr;
    }

    std::optional<route_cost> estimate(question asked) const override
    {
        if (asked.local == memory_kind::pageable && asked.remote == memory_kind::pageable) {
            return std::nullopt;
        }
        if (asked.is_short) {
            asked.remote = ucp_habits::in_short_copy(asked.remote);
        } else if (!asked.is_for_lane && plugin_->config.pin != 0) {
            asked.local = ucp_habits::in_staging_fragment(asked.local);
        }
        const core* const parts = plugin_->gpu_core.find();
        const device* const gpu = parts != nullptr ? &domain_.default_device(*parts) : nullptr;
        route_cost cost = cost_between(asked, gpu, gpu);
        if (asked.local != memory_kind::device && asked.remote != memory_kind::device) {
            return cost;
        }
        if (asked.is_for_lane) {
            cost.bandwidth *= ucp_habits::sole_lane_factor;
        } else if (asked.is_short && ucp_protocols::is_costing_small_pieces()) {
            cost.bandwidth = ucp_protocols::prohibitive_bandwidth;
        }
        return cost;
    }

    const copy_md& domain_;
};

// One device only, since we choose the GPU for each copy.
ucs_status_t query_devices(abi::md* domain, abi::tl_device** devices, unsigned* count) noexcept
{
    return guarded(name_of(transport::copy), [&] {
        const abi::tl_device gpu = static_cast<const copy_md*>(domain)->listed_device();
        return abi::uct_single_device_resource(domain, gpu.name, gpu.type, gpu.sys_device, devices,
                                               count);
    });
}

abi::component& component()
{
    static abi::component only = copy_md::make_component();
    return only;
}

} // namespace

void register_transport()
{
    static abi::tl entry = make_transport<copy_iface>(
        transport::copy, query_devices,
        make_setting_table("ze_copy transport", "ZE_COPY_", sizeof(abi::iface_config), {},
                           abi::uct_iface_config_table));
    register_component(component(), entry);
}

std::string listed_device()
{
    md_settings config{};
    ucs_config_parser_fill_opts(&config, &component().md_config, UCS_DEFAULT_ENV_PREFIX, 1);
    return copy_md(component(), config).listed_device().name;
}

} // namespace ucxze::copy
