#include "tools/info/uct_port.h"

#include "tools/info/survey.h"

#include <ucs/async/async_fwd.h>
#include <ucs/vfs/base/vfs_obj.h>

namespace ucxze::info
{
namespace
{

uint64_t read_counter(const std::string& path)
{
    ucs_string_buffer_t text;
    ucs_string_buffer_init(&text);
    const guard buffer(&text, ucs_string_buffer_cleanup);
    UCX_CHECK(ucs_vfs_path_read_file, path.c_str(), &text);
    return std::stoull(ucs_string_buffer_cstr(&text));
}

} // namespace

void check_ucx(ucs_status_t status, const char* call)
{
    if (status != UCS_OK) {
        throw error(status, format("%s failed: %s", call, ucs_status_string(status)));
    }
}

uct_port::uct_port(transport which) : which_(which)
{
    const char* const domain = which == transport::copy ? "ze_cpy" : "ze_ipc";
    component_ = find_component(domain);
    if (component_ == nullptr) {
        throw error(UCS_ERR_NO_DEVICE, format("UCX has no component %s", domain));
    }
    uct_md_config_t* md_config = nullptr;
    UCX_CHECK(uct_md_config_read, component_, nullptr, nullptr, &md_config);
    const guard md_settings(md_config, uct_config_release);
    uct_md_h md = nullptr;
    UCX_CHECK(uct_md_open, component_, domain, md_config, &md);
    md_.reset(md, uct_md_close);

    ucs_async_context_t* async = nullptr;
    UCX_CHECK(ucs_async_context_create, UCS_ASYNC_MODE_THREAD_SPINLOCK, &async);
    async_.reset(async, ucs_async_context_destroy);
    uct_worker_h worker = nullptr;
    UCX_CHECK(uct_worker_create, async, UCS_THREAD_MODE_SINGLE, &worker);
    worker_.reset(worker, uct_worker_destroy);

    uct_tl_resource_desc_t* resources = nullptr;
    unsigned count = 0;
    UCX_CHECK(uct_md_query_tl_resources, md, &resources, &count);
    const guard resource_list(resources, uct_release_tl_resource_list);
    check_ucx(count > 0 ? UCS_OK : UCS_ERR_NO_DEVICE, "uct_md_query_tl_resources");
    uct_iface_config_t* iface_config = nullptr;
    UCX_CHECK(uct_md_iface_config_read, md, resources->tl_name, nullptr, nullptr, &iface_config);
    const guard iface_settings(iface_config, uct_config_release);
    uct_iface_params_t params{};
    params.field_mask = UCT_IFACE_PARAM_FIELD_OPEN_MODE | UCT_IFACE_PARAM_FIELD_DEVICE;
    params.open_mode = UCT_IFACE_OPEN_MODE_DEVICE;
    params.mode.device = {resources->tl_name, resources->dev_name};
    uct_iface_h iface = nullptr;
    UCX_CHECK(uct_iface_open, md, worker, &params, iface_config, &iface);
    iface_.reset(iface, uct_iface_close);
    uct_iface_progress_enable(iface, UCT_PROGRESS_SEND | UCT_PROGRESS_RECV);
}

guard uct_port::offer(void* address, size_t bytes, buffer_offer& made) const
{
    made.address = reinterpret_cast<uintptr_t>(address);
    UCX_CHECK(uct_iface_get_device_address, iface_.get(),
              reinterpret_cast<uct_device_addr_t*>(made.device_address.data()));
    UCX_CHECK(uct_iface_get_address, iface_.get(),
              reinterpret_cast<uct_iface_addr_t*>(made.iface_address.data()));
    uct_mem_h memory = nullptr;
    UCX_CHECK(uct_md_mem_reg, md_.get(), address, bytes, UCT_MD_MEM_ACCESS_RMA, &memory);
    guard registered(memory, [md = md_](uct_mem_h handle) { uct_md_mem_dereg(md.get(), handle); });
    UCX_CHECK(uct_md_mkey_pack, md_.get(), memory, made.key.data());
    return registered;
}

void uct_port::connect(const buffer_offer& remote)
{
    disconnect();
    uct_ep_params_t params{};
    params.field_mask =
        UCT_EP_PARAM_FIELD_IFACE | UCT_EP_PARAM_FIELD_DEV_ADDR | UCT_EP_PARAM_FIELD_IFACE_ADDR;
    params.iface = iface_.get();
    params.dev_addr = reinterpret_cast<const uct_device_addr_t*>(remote.device_address.data());
    params.iface_addr = reinterpret_cast<const uct_iface_addr_t*>(remote.iface_address.data());
    uct_ep_h ep = nullptr;
    UCX_CHECK(uct_ep_create, &params, &ep);
    ep_.reset(ep, uct_ep_destroy);
    UCX_CHECK(uct_rkey_unpack, component_, remote.key.data(), &key_);
    unpacked_.reset(&key_, [this](uct_rkey_bundle_t* key) { uct_rkey_release(component_, key); });
    remote_address_ = remote.address;
}

void uct_port::disconnect()
{
    unpacked_.reset();
    ep_.reset();
}

void uct_port::move(bool is_get, void* local, size_t bytes, unsigned count) const
{
    const auto post = is_get ? uct_ep_get_zcopy : uct_ep_put_zcopy;
    const uct_iov_t span{local, bytes, UCT_MEM_HANDLE_NULL, 0, 1};
    uct_completion_t completion{[](uct_completion_t*) {}, static_cast<int>(count), UCS_OK};
    for (unsigned i = 0; i < count; ++i) {
        const ucs_status_t status =
            post(ep_.get(), &span, 1, remote_address_, key_.rkey, &completion);
        if (status != UCS_INPROGRESS) {
            uct_completion_update_status(&completion, status);
            --completion.count;
        }
    }
    while (completion.count > 0) {
        uct_worker_progress(worker_.get());
    }
    check_ucx(completion.status, is_get ? "a get" : "a put");
}

uint64_t uct_port::operations_on(route_kind kind) const
{
    return read_counter(format("/ze/%s/%s/ops", name_of(which_), name_of(kind)));
}

std::string uct_port::trace_move(bool is_get, void* local, size_t bytes) const
{
    std::array<uint64_t, route_kind_count> before{};
    for (size_t kind = 0; kind < route_kind_count; ++kind) {
        before[kind] = operations_on(static_cast<route_kind>(kind));
    }
    move(is_get, local, bytes, 1);
    while (read_counter("/ze/service_tasks") > 0) {
        std::this_thread::yield();
    }
    std::string routes;
    for (size_t kind = 0; kind < route_kind_count; ++kind) {
        if (operations_on(static_cast<route_kind>(kind)) != before[kind]) {
            routes.append(routes.empty() ? "" : "+").append(name_of(static_cast<route_kind>(kind)));
        }
    }
    return routes;
}

} // namespace ucxze::info
