// UCT's zero-copy put and get: the copy transport within a process, the IPC one between two.
#include "contrib/benchmark/programs/link.h"
#include "contrib/benchmark/programs/release_stack.h"

#include <ucs/async/async_fwd.h>
#include <uct/api/uct.h>

/// Not in an installed header. cuda_ipc needs the address, which uct_md_mkey_pack leaves out.
extern "C" ucs_status_t uct_md_mkey_pack_v2(uct_md_h md, uct_mem_h memh, void* address, size_t size,
                                            const uint64_t* field_mask, void* packed);

namespace bench
{
namespace
{

class uct_transfers final : public link
{
public:
    explicit uct_transfers(const link_setup& setup)
        : starts_(setup.processes.own_index() == 0), uses_cuda_(setup.uses_cuda)
    {
        std::string family = uses_cuda_ ? "cuda" : "ze";
        open_md(family + (setup.processes.size() == 1 ? "_cpy" : "_ipc"));
        open_iface();
        connect(setup.processes);
        for (const flow& route : setup.first.flows) {
            remotes_.emplace_back(setup, route, [this](const arena& own) { return pack(own); });
            if (starts_) {
                keys_.push_back(unpack(remotes_.back().packed_key()));
                one_sided_ends ends(route);
                local_handles_.push_back(
                    register_arena(setup.memory.at(ends.local, ends.local_role)));
            }
        }
    }

    void run(std::span<const transfer> round) override
    {
        if (!starts_) {
            return;
        }
        // The extra count keeps it from completing while transfers are still being added.
        uct_completion_t completion = {[](uct_completion_t*) {}, 1, UCS_OK};
        for (const transfer& one : round) {
            ++completion.count;
            ucs_status_t status = start(one, completion);
            for (; status == UCS_ERR_NO_RESOURCE; status = start(one, completion)) {
                uct_worker_progress(worker_);
            }
            if (status != UCS_INPROGRESS) {
                check_ucx(status, "starting a transfer");
                --completion.count;
            }
        }
        while (completion.count > 1) {
            uct_worker_progress(worker_);
        }
        check_ucx(completion.status, "a transfer");
    }

private:
    ucs_status_t start(const transfer& one, uct_completion_t& completion)
    {
        bool is_get = one.where.route->is_get;
        uct_iov_t local = {is_get ? one.destination : one.source, one.where.size,
                           local_handles_[one.flow_index], 0, 1};
        uint64_t remote = remotes_[one.flow_index].address_of(one.where);
        uct_rkey_t key = keys_[one.flow_index];
        return is_get ? uct_ep_get_zcopy(ep_, &local, 1, remote, key, &completion)
                      : uct_ep_put_zcopy(ep_, &local, 1, remote, key, &completion);
    }

    void open_md(const std::string& name)
    {
        uct_component_h* components = nullptr;
        unsigned count = 0;
        UCX_OR_THROW(uct_query_components, &components, &count);
        owned_.add(uct_release_component_list, components);
        for (uct_component_h candidate : std::span(components, count)) {
            uct_component_attr_t attributes = {};
            attributes.field_mask = UCT_COMPONENT_ATTR_FIELD_NAME;
            UCX_OR_THROW(uct_component_query, candidate, &attributes);
            if (name == attributes.name) {
                component_ = candidate;
            }
        }
        if (component_ == nullptr) {
            throw std::runtime_error("this UCX has no component " + name);
        }
        uct_md_config_t* config = nullptr;
        UCX_OR_THROW(uct_md_config_read, component_, nullptr, nullptr, &config);
        owned_.add(uct_config_release, config);
        UCX_OR_THROW(uct_md_open, component_, name.c_str(), config, &md_);
        owned_.add(uct_md_close, md_);
        UCX_OR_THROW(uct_md_query, md_, &md_attributes_);
    }

    void open_iface()
    {
        ucs_async_context_t* async = nullptr;
        UCX_OR_THROW(ucs_async_context_create, UCS_ASYNC_MODE_THREAD_SPINLOCK, &async);
        owned_.add(ucs_async_context_destroy, async);
        UCX_OR_THROW(uct_worker_create, async, UCS_THREAD_MODE_SINGLE, &worker_);
        owned_.add(uct_worker_destroy, worker_);

        uct_tl_resource_desc_t* resources = nullptr;
        unsigned count = 0;
        UCX_OR_THROW(uct_md_query_tl_resources, md_, &resources, &count);
        owned_.add(uct_release_tl_resource_list, resources);
        if (count == 0) {
            throw std::runtime_error("the transport has no device");
        }
        uct_iface_config_t* config = nullptr;
        UCX_OR_THROW(uct_md_iface_config_read, md_, resources->tl_name, nullptr, nullptr, &config);
        owned_.add(uct_config_release, config);

        uct_iface_params_t parameters = {};
        parameters.field_mask = UCT_IFACE_PARAM_FIELD_OPEN_MODE | UCT_IFACE_PARAM_FIELD_DEVICE;
        parameters.open_mode = UCT_IFACE_OPEN_MODE_DEVICE;
        parameters.mode.device = {resources->tl_name, resources->dev_name};
        UCX_OR_THROW(uct_iface_open, md_, worker_, &parameters, config, &iface_);
        owned_.add(uct_iface_close, iface_);
        uct_iface_progress_enable(iface_, UCT_PROGRESS_SEND | UCT_PROGRESS_RECV);
        owned_.add(uct_iface_progress_disable, iface_, UCT_PROGRESS_SEND | UCT_PROGRESS_RECV);
    }

    void connect(team& processes)
    {
        uct_iface_attr_t attributes = {};
        UCX_OR_THROW(uct_iface_query, iface_, &attributes);
        std::string device(attributes.device_addr_len, '\0');
        std::string iface(attributes.iface_addr_len, '\0');
        UCX_OR_THROW(uct_iface_get_device_address, iface_,
                     reinterpret_cast<uct_device_addr_t*>(device.data()));
        UCX_OR_THROW(uct_iface_get_address, iface_,
                     reinterpret_cast<uct_iface_addr_t*>(iface.data()));
        device = processes.broadcast(processes.size() - 1, device, {});
        iface = processes.broadcast(processes.size() - 1, iface, {});
        if (!starts_) {
            return;
        }
        uct_ep_params_t parameters = {};
        parameters.field_mask =
            UCT_EP_PARAM_FIELD_IFACE | UCT_EP_PARAM_FIELD_DEV_ADDR | UCT_EP_PARAM_FIELD_IFACE_ADDR;
        parameters.iface = iface_;
        parameters.dev_addr = reinterpret_cast<uct_device_addr_t*>(device.data());
        parameters.iface_addr = reinterpret_cast<uct_iface_addr_t*>(iface.data());
        UCX_OR_THROW(uct_ep_create, &parameters, &ep_);
        owned_.add(uct_ep_destroy, ep_);
    }

    /// Null for pageable memory, and for memory that the domain cannot register.
    uct_mem_h register_arena(const arena& own)
    {
        bool on_device = own.kind == memory_kind::device;
        ucs_memory_type_t type = on_device ? UCS_MEMORY_TYPE_ZE_DEVICE : UCS_MEMORY_TYPE_ZE_HOST;
        if (uses_cuda_) {
            type = on_device ? UCS_MEMORY_TYPE_CUDA : UCS_MEMORY_TYPE_HOST;
        }
        uct_mem_h memh = UCT_MEM_HANDLE_NULL;
        if ((on_device || own.kind == memory_kind::pinned) &&
            (md_attributes_.cap.reg_mem_types & UCS_BIT(type)) != 0) {
            UCX_OR_THROW(uct_md_mem_reg, md_, own.base, own.size, UCT_MD_MEM_ACCESS_RMA, &memh);
            owned_.add(uct_md_mem_dereg, md_, memh);
        }
        return memh;
    }

    /// Empty if there is no key.
    std::string pack(const arena& own)
    {
        uct_mem_h memh = register_arena(own);
        if (memh == UCT_MEM_HANDLE_NULL || md_attributes_.rkey_packed_size == 0) {
            return {};
        }
        std::string packed(md_attributes_.rkey_packed_size, '\0');
        uint64_t no_fields = 0;
        UCX_OR_THROW(uct_md_mkey_pack_v2, md_, memh, own.base, own.size, &no_fields, packed.data());
        return packed;
    }

    uct_rkey_t unpack(const std::string& packed)
    {
        if (packed.empty()) {
            return UCT_INVALID_RKEY;
        }
        uct_rkey_bundle_t bundle = {};
        UCX_OR_THROW(uct_rkey_unpack, component_, packed.data(), &bundle);
        owned_.add([this, bundle] { uct_rkey_release(component_, &bundle); });
        return bundle.rkey;
    }

    const bool starts_;
    const bool uses_cuda_;
    uct_component_h component_ = nullptr;
    uct_md_h md_ = nullptr;
    uct_md_attr_t md_attributes_ = {};
    uct_worker_h worker_ = nullptr;
    uct_iface_h iface_ = nullptr;
    uct_ep_h ep_ = nullptr;
    std::vector<remote_arena> remotes_;
    std::vector<uct_rkey_t> keys_;
    std::vector<uct_mem_h> local_handles_;
    release_stack owned_;
};

} // namespace

std::unique_ptr<link> uct_link(const link_setup& setup)
{
    return std::make_unique<uct_transfers>(setup);
}

} // namespace bench
