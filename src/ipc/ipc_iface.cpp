// The ze_ipc interface: zero-copy put and get on a peer's device memory.
#include "base/util/config_parser.h"
#include "ipc/ipc.h"
#include "ipc/ipc_md.h"
#include "ipc/rkey.h"
#include "ucx/iface.h"

namespace ucxze::ipc
{
namespace
{

struct iface_settings {
    abi::iface_config inherited;
    unsigned long max_poll;
    unsigned long max_cmd_lists;
    // Zero stands for auto.
    double bandwidth;
    double latency;
    double overhead;
};

class ipc_iface final : public iface
{
public:
    explicit ipc_iface(const arguments& opened)
        : ipc_iface(opened, *reinterpret_cast<const iface_settings*>(opened.config))
    {
    }

private:
    ipc_iface(const arguments& opened, const iface_settings& config)
        : iface(transport::ipc, operations(), opened, config.max_cmd_lists, config.max_poll),
          peers_(*static_cast<const ipc_md*>(opened.domain)->peers), overrides_{config.overhead,
                                                                                config.latency,
                                                                                config.bandwidth}
    {
    }

    static uct_iface_ops_t operations()
    {
        uct_iface_ops_t ops = common_ops();
        ops.ep_put_zcopy = zcopy<direction::put>;
        ops.ep_get_zcopy = zcopy<direction::get>;
        return ops;
    }

    template <direction Way>
    static ucs_status_t zcopy(uct_ep_h handle, const uct_iov_t* iov, size_t count, uint64_t remote,
                              uct_rkey_t key, uct_completion_t* completion) noexcept
    {
        ep& self = ep::of(handle);
        return guarded(self.owner.name(), [&] {
            if (length_of(iov, count) == 0) {
                return UCS_OK;
            }
            if (key == UCT_INVALID_RKEY || key == 0) {
                throw error(UCS_ERR_INVALID_PARAM, "an operation needs an unpacked remote key");
            }
            copy_request request;
            self.owner.classify(request, Way, iov, count);
            try {
                return static_cast<ipc_iface&>(self.owner)
                    .post(self, Way, request, *reinterpret_cast<rkey*>(key), remote, completion);
            } catch (const peer_error& failure) {
                if (failure.status != UCS_ERR_CONNECTION_RESET) {
                    throw error(failure.status, failure.what());
                }
                ucs_diag("ze_ipc: peer process %d has ended", self.peer.pid);
                self.report_failure(failure.status);
                return failure.status;
            }
        });
    }

    ucs_status_t post(ep& on, direction way, copy_request& first, const rkey& key,
                      uintptr_t address, uct_completion_t* completion)
    {
        std::vector<copy_request> others =
            cut_at_mappings(first, way, key, address, parts().memory);
        expect_more_posts();
        const auto is_in_progress = [&](copy_request& part) {
            return work().post(on.queue(), std::move(part), completion_for(completion)) ==
                   UCS_INPROGRESS;
        };
        int in_progress = is_in_progress(first) ? 1 : 0;
        in_progress += static_cast<int>(std::ranges::count_if(others, is_in_progress));
        if (in_progress > 1 && completion != nullptr) {
            completion->count += in_progress - 1;
        }
        return in_progress > 0 ? UCS_INPROGRESS : UCS_OK;
    }

    void serve_peers() override
    {
        if (exchange::sides* const sides = peers_.find_made()) {
            sides->exports.progress();
        }
    }

    // Whether a peer's socket and card can be used shows when its first key is unpacked.
    const char* why_unreachable(const iface_address& peer) const override
    {
        const bool is_self =
            peer.process_id == address_.process_id && peer.instance == address_.instance;
        return serves_ucp && is_self && !ucp_habits::ipc_may_reach_itself ? "this worker" : nullptr;
    }

    std::optional<route_cost> estimate(question asked) const override
    {
        const device* ours = nullptr;
        const device* theirs = nullptr;
        if (const exchange::sides* const sides = peers_.find()) {
            // The caller does not say which devices it means. Ranks on a node of several use one
            // each.
            const std::vector<const device*>& tiles = sides->parts.gpus.tiles();
            ours = &sides->default_device;
            theirs = tiles.back() != ours ? tiles.back() : tiles.front();
        }
        asked.remote = memory_kind::device;
        const route_cost cost = cost_between(asked, ours, theirs);
        return route_cost{or_default(overrides_.overhead, cost.overhead),
                          or_default(overrides_.latency, cost.latency),
                          or_default(overrides_.bandwidth, cost.bandwidth)};
    }

    exchange& peers_;
    const route_cost overrides_;
};

ucs_status_t query_devices(abi::md* domain, abi::tl_device** devices, unsigned* count) noexcept
{
    return abi::uct_single_device_resource(domain, name_of(transport::ipc), UCT_DEVICE_TYPE_ACC,
                                           UCS_SYS_DEVICE_ID_UNKNOWN, devices, count);
}

ucs_config_global_list_entry_t setting_table()
{
    namespace types = setting_types;
    return make_setting_table(
        "ze_ipc transport", "ZE_IPC_", sizeof(iface_settings),
        {
            {"MAX_POLL", "inf", "The most completions that one call of progress delivers.",
             offsetof(iface_settings, max_poll), types::count},
            {"MAX_CMD_LISTS", "16",
             "The most command lists with batches of small copies on one queue.",
             offsetof(iface_settings, max_cmd_lists), types::count},
            {"BW", "auto", "The bandwidth that UCP is told. auto: that of the route.",
             offsetof(iface_settings, bandwidth), types::bandwidth},
            {"LAT", "auto", "The latency that UCP is told. auto: UCX_ZE_LAT.",
             offsetof(iface_settings, latency), types::time_or_auto},
            {"OVERHEAD", "auto", "The host time that UCP is told. auto: UCX_ZE_OVERHEAD.",
             offsetof(iface_settings, overhead), types::time_or_auto},
        },
        abi::uct_iface_config_table);
}

} // namespace

void register_transport()
{
    static abi::component component = ipc_md::make_component();
    static abi::tl entry =
        make_transport<ipc_iface>(transport::ipc, query_devices, setting_table());
    register_component(component, entry);
}

} // namespace ucxze::ipc
