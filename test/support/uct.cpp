#include "test/support/uct.h"

#include <ostream>
#include <stdexcept>

namespace ucxze::test
{

const char* name_of(transport_id transport)
{
    return transport == transport_id::ze_copy ? "ze_copy" : "ze_ipc";
}

std::ostream& operator<<(std::ostream& stream, transport_id transport)
{
    return stream << name_of(transport);
}

std::ostream& operator<<(std::ostream& stream, rma_op direction)
{
    return stream << (direction == rma_op::put ? "put" : "get");
}

uct_component_h find_component(const std::string& name)
{
    uct_component_h* list = nullptr;
    unsigned count = 0;
    CHECKED(uct_query_components(&list, &count));
    const owned<uct_component_h*> owner(list, uct_release_component_list);
    for (unsigned i = 0; i < count; ++i) {
        uct_component_attr_t attributes{};
        attributes.field_mask = UCT_COMPONENT_ATTR_FIELD_NAME;
        CHECKED(uct_component_query(list[i], &attributes));
        if (name == attributes.name) {
            return list[i];
        }
    }
    return nullptr;
}

remote_key::remote_key(uct_component_h component, const byte_vector& packed)
    : component_(component), status_(uct_rkey_unpack(component, packed.data(), &bundle_))
{
}

remote_key::~remote_key()
{
    if (status_ == UCS_OK) {
        uct_rkey_release(component_, &bundle_);
    }
}

uct_rkey_t remote_key::get() const
{
    check(status_, "uct_rkey_unpack");
    return bundle_.rkey;
}

memory_domain::memory_domain(transport_id transport)
{
    const std::string name = transport == transport_id::ze_copy ? "ze_cpy" : "ze_ipc";
    component_ = find_component(name);
    if (component_ == nullptr) {
        throw std::runtime_error("UCX has no component " + name + "; is UCX_PLUGIN_PATH set?");
    }
    uct_md_config_t* config = nullptr;
    CHECKED(uct_md_config_read(component_, nullptr, nullptr, &config));
    const owned<void*> config_owner(config, uct_config_release);
    uct_md_h md = nullptr;
    CHECKED(uct_md_open(component_, name.c_str(), config, &md));
    md_ = {md, uct_md_close};
}

uct_md_attr_t memory_domain::attributes() const
{
    uct_md_attr_t attributes{};
    CHECKED(uct_md_query(md(), &attributes));
    return attributes;
}

std::vector<uct_tl_resource_desc_t> memory_domain::resources() const
{
    uct_tl_resource_desc_t* list = nullptr;
    unsigned count = 0;
    CHECKED(uct_md_query_tl_resources(md(), &list, &count));
    const owned<uct_tl_resource_desc_t*> owner(list, uct_release_tl_resource_list);
    return {list, list + count};
}

uct_md_mem_attr_t memory_domain::query(const void* address, size_t size, uint64_t more_fields) const
{
    uct_md_mem_attr_t attributes{};
    attributes.field_mask = more_fields | UCT_MD_MEM_ATTR_FIELD_MEM_TYPE |
                            UCT_MD_MEM_ATTR_FIELD_SYS_DEV | UCT_MD_MEM_ATTR_FIELD_BASE_ADDRESS |
                            UCT_MD_MEM_ATTR_FIELD_ALLOC_LENGTH;
    CHECKED(uct_md_mem_query(md(), address, size, &attributes));
    if (!UCXZE_UCX_SINCE(22)) { // see ucp_habits::is_detecting
        attributes.mem_type = detect(address, size);
    }
    return attributes;
}

ucs_memory_type_t memory_domain::detect(const void* address, size_t size) const
{
    ucs_memory_type_t type = UCS_MEMORY_TYPE_UNKNOWN;
    const bool known = uct_md_detect_memory_type(md(), address, size, &type) == UCS_OK;
    return known ? type : UCS_MEMORY_TYPE_HOST;
}

owned<uct_mem_h> memory_domain::register_memory(const app_buffer& buffer) const
{
    uct_mem_h memh = UCT_MEM_HANDLE_NULL;
    CHECKED(uct_md_mem_reg(md(), buffer.data(), buffer.size(), UCT_MD_MEM_ACCESS_ALL, &memh));
    return {memh, [domain = md()](uct_mem_h handle) { uct_md_mem_dereg(domain, handle); }};
}

byte_vector memory_domain::pack(uct_mem_h memh) const
{
    byte_vector packed(attributes().rkey_packed_size);
    CHECKED(uct_md_mkey_pack(md(), memh, packed.data()));
    return packed;
}

counted_completion::counted_completion(int operations)
    : uct_completion_t{nullptr, operations, UCS_OK}
{
    func = [](uct_completion_t* base) {
        auto* self = static_cast<counted_completion*>(base);
        ++self->calls;
        if (self->on_done) {
            self->on_done();
        }
    };
}

void counted_completion::posted(ucs_status_t result)
{
    if (result != UCS_INPROGRESS) {
        uct_completion_update_status(this, result);
        if (--count == 0) {
            func(this);
        }
    }
}

own_target::own_target(const memory_domain& domain, transport_id transport, app_buffer memory)
    : buffer(std::move(memory))
{
    if (transport == transport_id::ze_ipc) {
        memh = domain.register_memory(buffer);
        key.emplace(domain.component(), domain.pack(memh.get()));
    }
}

remote_start own_target::at(size_t offset) const
{
    return {buffer.address() + offset, key ? key->get() : UCT_INVALID_RKEY};
}

uct_stack::uct_stack(transport_id transport) : memory_domain(transport)
{
    ucs_async_context_t* async = nullptr;
    CHECKED(ucs_async_context_create(UCS_ASYNC_MODE_THREAD_MUTEX, &async));
    async_ = {async, ucs_async_context_destroy};
    uct_worker_h worker = nullptr;
    CHECKED(uct_worker_create(async, UCS_THREAD_MODE_SINGLE, &worker));
    worker_ = {worker, uct_worker_destroy};

    const uct_tl_resource_desc_t resource = resources().at(0);
    uct_iface_config_t* config = nullptr;
    CHECKED(uct_md_iface_config_read(md(), resource.tl_name, nullptr, nullptr, &config));
    const owned<void*> config_owner(config, uct_config_release);
    uct_iface_params_t params{};
    params.field_mask = UCT_IFACE_PARAM_FIELD_OPEN_MODE | UCT_IFACE_PARAM_FIELD_DEVICE;
    params.open_mode = UCT_IFACE_OPEN_MODE_DEVICE;
    params.mode.device.tl_name = resource.tl_name;
    params.mode.device.dev_name = resource.dev_name;
    uct_iface_h opened = nullptr;
    CHECKED(uct_iface_open(md(), worker, &params, config, &opened));
    iface_ = {opened, uct_iface_close};
    uct_iface_progress_enable(opened, UCT_PROGRESS_SEND | UCT_PROGRESS_RECV);
    connect(address());
}

uct_iface_attr_t uct_stack::iface_attributes() const
{
    uct_iface_attr_t attributes{};
    CHECKED(uct_iface_query(iface(), &attributes));
    return attributes;
}

iface_address uct_stack::address() const
{
    const uct_iface_attr_t lengths = iface_attributes();
    // One byte more keeps an empty address from being a null pointer.
    iface_address own{byte_vector(lengths.device_addr_len + 1),
                      byte_vector(lengths.iface_addr_len + 1)};
    CHECKED(uct_iface_get_device_address(iface(),
                                         reinterpret_cast<uct_device_addr_t*>(own.device.data())));
    CHECKED(uct_iface_get_address(iface(), reinterpret_cast<uct_iface_addr_t*>(own.iface.data())));
    return own;
}

owned<uct_ep_h> uct_stack::new_endpoint(const iface_address& address) const
{
    uct_ep_params_t params{};
    params.field_mask =
        UCT_EP_PARAM_FIELD_IFACE | UCT_EP_PARAM_FIELD_DEV_ADDR | UCT_EP_PARAM_FIELD_IFACE_ADDR;
    params.iface = iface();
    params.dev_addr = reinterpret_cast<const uct_device_addr_t*>(address.device.data());
    params.iface_addr = reinterpret_cast<const uct_iface_addr_t*>(address.iface.data());
    if (uct_iface_is_reachable(iface(), params.dev_addr, params.iface_addr) == 0) {
        throw std::runtime_error("the interface cannot reach that address");
    }
    uct_ep_h created = nullptr;
    CHECKED(uct_ep_create(&params, &created));
    return {created, uct_ep_destroy};
}

void uct_stack::close_interface()
{
    ep_.reset();
    iface_.reset();
}

void uct_stack::progress_a_while() const
{
    const auto end = std::chrono::steady_clock::now() + std::chrono::milliseconds(20);
    wait_until("a while", [&] {
        progress();
        return std::chrono::steady_clock::now() > end;
    });
}

ucs_status_t uct_stack::wait(const counted_completion& completion) const
{
    wait_until("a UCT completion", [&] {
        while (!completion.done() && progress() > 0) {
        }
        return completion.done();
    });
    return completion.status;
}

ucs_status_t uct_stack::post(rma_op direction, local_span local, remote_start remote,
                             counted_completion* completion, uct_ep_h on) const
{
    const uct_iov_t iov{local.data, local.size, local.memh, 0, 1};
    const auto operation = direction == rma_op::put ? uct_ep_put_zcopy : uct_ep_get_zcopy;
    const ucs_status_t result =
        operation(on != nullptr ? on : ep(), &iov, 1, remote.address, remote.key, completion);
    if (completion != nullptr) {
        completion->posted(result);
    }
    return result;
}

ucs_status_t uct_stack::transfer(rma_op direction, local_span local, remote_start remote) const
{
    counted_completion completion;
    post(direction, local, remote, &completion);
    return wait(completion);
}

ucs_status_t uct_stack::copy(rma_op direction, const app_buffer& destination,
                             const app_buffer& source) const
{
    return direction == rma_op::put ? transfer(direction, source, destination)
                                    : transfer(direction, destination, source);
}

ucs_status_t uct_stack::flush() const
{
    counted_completion completion;
    completion.posted(uct_ep_flush(ep(), 0, &completion));
    return wait(completion);
}

} // namespace ucxze::test
