// The ze_copy interface: short and zero-copy put and get within a process.
#include "base/setting.h"
#include "copy/copy.h"
#include "copy/copy_md.h"
#include "ucx/iface.h"

#include <climits>

namespace ucxze::copy
{
namespace
{

constexpr size_t most_batches = 16;

template <direction Way>
ucs_status_t copy_short(uct_ep_h handle, const void* local, unsigned bytes,
                        uint64_t remote) noexcept
{
    ep& self = ep::of(handle);
    return guarded(self.owner.name(), [&] {
        if (bytes == 0) {
            return UCS_OK;
        }
        // UCP packs to and unpacks from its own host buffers, and ends the process on any error.
        const bool serves_ucp = self.owner.serves_ucp;
        const auto address = reinterpret_cast<uintptr_t>(local);
        copy_request request = iface::request(Way,
                                              serves_ucp ? buffer::within({}, address, bytes)
                                                         : self.owner.classify(address, bytes),
                                              self.owner.classify(remote, bytes), bytes);
        request.must_succeed = serves_ucp;
        return self.owner.work().run(self.stream, std::move(request));
    });
}

template <direction Way>
ucs_status_t copy_zcopy(uct_ep_h handle, const uct_iov_t* iov, size_t count, uint64_t remote,
                        uct_rkey_t /*key*/, uct_completion_t* completion) noexcept
{
    ep& self = ep::of(handle);
    return guarded(self.owner.name(), [&] {
        auto [local, bytes] = self.owner.classify(iov, count);
        if (bytes == 0) {
            return UCS_OK;
        }
        copy_request request =
            iface::request(Way, std::move(local), self.owner.classify(remote, bytes), bytes);
        // UCP passes a handle only for its staging fragments, whose callbacks ignore the status.
        request.must_succeed = self.owner.serves_ucp && iov->memh != UCT_MEM_HANDLE_NULL;
        return self.owner.work().post(self.stream, std::move(request), completion);
    });
}

class copy_iface final : public iface
{
public:
    explicit copy_iface(const arguments& opened)
        : iface(transport::copy, operations(), opened, most_batches, SIZE_MAX),
          gpu_(static_cast<const copy_md*>(opened.domain)->default_device)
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
        // Between workers, UCP would split each message over this transport and ze_ipc.
        return serves_ucp && peer.instance != address_.instance ? "another worker" : nullptr;
    }

    std::optional<route_cost> estimate(direction way, bool is_short, memory_kind local,
                                       memory_kind remote) const override
    {
        if (local == memory_kind::pageable && remote == memory_kind::pageable) {
            return std::nullopt;
        }
        if (is_short) {
            // UCP asks this of shared memory too, but then uses memcpy.
            return cost_between(way, local, gpu_,
                                remote == memory_kind::shared ? memory_kind::pinned : remote, gpu_,
                                true);
        }
        // UCP's staging fragments are registered, and so pinned.
        const bool is_fragment = local == memory_kind::pageable && host_.config.pin != 0;
        return cost_between(way, is_fragment ? memory_kind::pinned : local, gpu_, remote, gpu_,
                            false);
    }

    const device& gpu_;
};

// One device only: UCP takes at most two lanes for its copies, and we choose the GPU for each copy.
ucs_status_t query_devices(abi::md* domain, abi::tl_device** devices, unsigned* count) noexcept
{
    const device& gpu = static_cast<const copy_md*>(domain)->default_device;
    return abi::uct_single_device_resource(domain, gpu.name.c_str(), UCT_DEVICE_TYPE_ACC,
                                           gpu.sys_device, devices, count);
}

} // namespace

void register_transport()
{
    static abi::component component = copy_md::make_component();
    static abi::tl entry = make_transport<copy_iface>(
        transport::copy, query_devices,
        make_setting_table("ze_copy transport", "ZE_COPY_", sizeof(abi::iface_config), {},
                           abi::uct_iface_config_table));
    register_component(component, entry);
}

} // namespace ucxze::copy
