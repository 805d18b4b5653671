// The parts of UCX 1.17 to 1.23 that a transport needs and that UCX does not install. Each struct
// names the type it stands for and keeps that type's member names, so that a test can hold it
// against the library's debug information.
#pragma once

#include <ucs/config/parser.h>
#include <ucs/stats/stats_fwd.h>
#include <ucs/type/class.h>
#include <uct/api/uct.h>
#include <uct/api/version.h>

#include <cstddef>
#include <cstdint>

// The plugin is built for one release.
#define UCXZE_UCX_SINCE(minor) (UCT_VERNO_MINOR >= (minor))

namespace ucxze
{

// Converts to a function of whatever type a slot of UCX's tables has.
template <auto Result>
struct returning {
    template <typename Return, typename... Arguments>
    using function = Return (*)(Arguments...);

    template <typename Return, typename... Arguments>
    constexpr operator function<Return, Arguments...>() const
    {
        return [](Arguments...) noexcept { return static_cast<Return>(Result); };
    }
};

constexpr returning<UCS_ERR_UNSUPPORTED> unsupported;
constexpr returning<UCS_OK> nothing_to_do;

} // namespace ucxze

namespace ucxze::abi
{

constexpr uint64_t bit(unsigned position)
{
    return uint64_t{1} << position;
}

// uct_md_attr_v2_t
struct md_attr {
    uint64_t field_mask;
    uint64_t max_alloc;
    size_t max_reg;
    uint64_t flags;
    uint64_t reg_mem_types;
    uint64_t reg_nonblock_mem_types;
    uint64_t cache_mem_types;
#if UCXZE_UCX_SINCE(18)
    uint64_t gva_mem_types;
#endif
    uint64_t detect_mem_types;
    uint64_t alloc_mem_types;
    uint64_t access_mem_types;
    uint64_t dmabuf_mem_types;
    ucs_linear_func_t reg_cost;
    char component_name[UCT_COMPONENT_NAME_MAX];
    size_t rkey_packed_size;
    ucs_cpu_set_t local_cpus;
    size_t exported_mkey_packed_size;
    char global_id[UCT_MD_GLOBAL_ID_MAX];
    size_t reg_alignment;
#if UCXZE_UCX_SINCE(22)
    uint8_t required_mem_flags;
#endif

    static constexpr uint64_t flag_invalidate_rma = bit(11);
    static constexpr uint64_t flag_invalidate_amo = bit(12);
    static constexpr uint64_t flag_memtype_copy = UCXZE_UCX_SINCE(19) ? bit(13) : 0;
};

// uct_md_mem_attr_v2_t; its first six field bits are the public UCT_MD_MEM_ATTR_FIELD_ ones. Before
// 1.22, it ends ahead of the flags.
struct mem_attr {
    uint64_t field_mask;
    ucs_memory_type_t mem_type;
    ucs_sys_device_t sys_dev;
    void* base_address;
    size_t alloc_length;
    int dmabuf_fd;
    size_t dmabuf_offset;
    uint8_t mem_flags;

    static constexpr uint64_t field_mem_flags = bit(6);
};

// uct_md_mem_reg_params_t
struct mem_reg_params {
    uint64_t field_mask;
    uint64_t flags;
    int dmabuf_fd;
    size_t dmabuf_offset;
#if UCXZE_UCX_SINCE(22)
    ucs_memory_type_t mem_type;
#endif
};

// uct_md_mem_dereg_params_t
struct mem_dereg_params {
    uint64_t field_mask;
    unsigned flags;
    uct_mem_h memh;
    uct_completion_t* comp;

    static constexpr uint64_t field_memh = bit(0);
    static constexpr uint64_t field_flags = bit(1);
    static constexpr uint64_t field_completion = bit(2);
    static constexpr unsigned flag_invalidate = 1;
};

// uct_md_mkey_pack_params_t
struct mkey_pack_params {
    uint64_t field_mask;
    unsigned flags;

    static constexpr uint64_t field_flags = bit(0);
    static constexpr unsigned flag_invalidate_rma = 1;
};

// uct_rkey_unpack_params_t, from 1.19
struct rkey_unpack_params {
    uint64_t field_mask;
    ucs_sys_device_t sys_device;

    static constexpr uint64_t field_sys_device = bit(0);
};

// uct_rkey_compare_params_t
struct rkey_compare_params {
    uint64_t field_mask;
};

// uct_ep_operation_t
enum class ep_operation : unsigned { put_short = 3, put_zcopy = 5, get_short = 6, get_zcopy = 8 };

// uct_perf_attr_t
struct perf_attr {
    uint64_t field_mask;
    ep_operation operation;
    ucs_memory_type_t local_memory_type;
    ucs_memory_type_t remote_memory_type;
    ucs_sys_device_t local_sys_device;
    ucs_sys_device_t remote_sys_device;
    double send_pre_overhead;
    double send_post_overhead;
    double recv_overhead;
    uct_ppn_bandwidth_t bandwidth;
#if UCXZE_UCX_SINCE(19)
    uct_ppn_bandwidth_t path_bandwidth;
#endif
    ucs_linear_func_t latency;
    size_t max_inflight_eps;
    uint64_t flags;

    static constexpr uint64_t field_operation = bit(0);
    static constexpr uint64_t field_local_memory_type = bit(1);
    static constexpr uint64_t field_remote_memory_type = bit(2);
    static constexpr uint64_t field_local_sys_device = bit(3);
    static constexpr uint64_t field_remote_sys_device = bit(4);
#if UCXZE_UCX_SINCE(19)
    static constexpr uint64_t field_path_bandwidth = bit(9);
#endif
};

// uct_iface_attr_v2_t, from 1.22
struct iface_attr {
    uint64_t field_mask;
    size_t max_put_sgl_zcopy_count;
#if UCXZE_UCX_SINCE(23)
    size_t max_get_sgl_zcopy_count;
#endif
    struct {
        uint64_t flags;
    } cap;
    size_t tx_token_length;
    size_t rx_token_length;
    const void* tx_token;
    void* rx_token;

    static constexpr uint64_t field_max_put_sgl_zcopy_count = bit(0);
    static constexpr uint64_t field_max_get_sgl_zcopy_count = UCXZE_UCX_SINCE(23) ? bit(1) : 0;
    static constexpr uint64_t field_cap_flags = bit(UCXZE_UCX_SINCE(23) ? 2 : 1);
    static constexpr uint64_t flag_put_sgl_zcopy = bit(0);
    static constexpr uint64_t flag_get_sgl_zcopy = UCXZE_UCX_SINCE(23) ? bit(1) : 0;
};

// uct_iface_is_reachable_params_t
struct reachable_params {
    uint64_t field_mask;
    const uct_device_addr_t* device_addr;
    const uct_iface_addr_t* iface_addr;
    char* info_string;
    size_t info_string_length;
    unsigned scope;
#if UCXZE_UCX_SINCE(18)
    size_t device_addr_length;
    size_t iface_addr_length;
#endif

    static constexpr uint64_t field_device_addr = bit(0);
    static constexpr uint64_t field_iface_addr = bit(1);
    static constexpr uint64_t field_info_string = bit(2);
    static constexpr uint64_t field_info_string_length = bit(3);
};

// uct_ep_is_connected_params_t
struct connected_params {
    uint64_t field_mask;
    const uct_device_addr_t* device_addr;
    const uct_iface_addr_t* iface_addr;
    const uct_ep_addr_t* ep_addr;

    static constexpr uint64_t field_iface_addr = bit(1);
};

struct component;
struct md;

// uct_md_ops_t
struct md_ops {
    void (*close)(md*);
    ucs_status_t (*query)(md*, md_attr*);
    ucs_status_t (*mem_alloc)(md*, size_t* length, void** address, ucs_memory_type_t,
#if UCXZE_UCX_SINCE(19)
                              ucs_sys_device_t,
#endif
                              unsigned flags, const char* name, uct_mem_h*);
    ucs_status_t (*mem_free)(md*, uct_mem_h);
    ucs_status_t (*mem_advise)(md*, uct_mem_h, void* address, size_t length, unsigned advice);
    ucs_status_t (*mem_reg)(md*, void* address, size_t length, const mem_reg_params*, uct_mem_h*);
    ucs_status_t (*mem_dereg)(md*, const mem_dereg_params*);
    ucs_status_t (*mem_query)(md*, const void* address, size_t length, mem_attr*);
    ucs_status_t (*mkey_pack)(md*, uct_mem_h, void* address, size_t length, const mkey_pack_params*,
                              void* buffer);
    ucs_status_t (*mem_attach)(md*, const void* buffer, void* params, uct_mem_h*);
    ucs_status_t (*detect_memory_type)(md*, const void* address, size_t length, ucs_memory_type_t*);
#if UCXZE_UCX_SINCE(21)
    ucs_status_t (*mem_elem_pack)() = unsupported;
#endif
#if UCXZE_UCX_SINCE(23)
    void (*mem_elem_release)() = nothing_to_do;
#endif
};

// struct uct_md
struct md {
    const md_ops* ops;
    abi::component* component;
};

// struct uct_component
struct component {
    char name[UCT_COMPONENT_NAME_MAX];
    ucs_status_t (*query_md_resources)(component*, uct_md_resource_desc_t**, unsigned* count);
    ucs_status_t (*md_open)(component*, const char* name, const void* config, md**);
    ucs_status_t (*cm_open)(component*, uct_worker_h, const void* config, uct_cm_h*);
    ucs_status_t (*rkey_unpack)(component*, const void* buffer,
#if UCXZE_UCX_SINCE(19)
                                const rkey_unpack_params*,
#endif
                                uct_rkey_t*, void** handle);
    ucs_status_t (*rkey_ptr)(component*, uct_rkey_t, void* handle, uint64_t remote, void** local);
    ucs_status_t (*rkey_release)(component*, uct_rkey_t, void* handle);
    ucs_status_t (*rkey_compare)(component*, uct_rkey_t, uct_rkey_t, const rkey_compare_params*,
                                 int* result);
    ucs_config_global_list_entry_t md_config;
    ucs_config_global_list_entry_t cm_config;
    ucs_list_link_t tl_list;
    ucs_list_link_t list;
    uint64_t flags;
    void (*md_vfs_init)(md*);
};

// These take functions of the latest form, for the two slots whose arguments have changed.
#if UCXZE_UCX_SINCE(19)
template <auto Function>
constexpr auto as_mem_alloc = Function;
template <auto Function>
constexpr auto as_rkey_unpack = Function;
#else
template <auto Function>
ucs_status_t as_mem_alloc(md* domain, size_t* length, void** address, ucs_memory_type_t type,
                          unsigned flags, const char* name, uct_mem_h* memh)
{
    return Function(domain, length, address, type, UCS_SYS_DEVICE_ID_UNKNOWN, flags, name, memh);
}
template <auto Function>
ucs_status_t as_rkey_unpack(component* owner, const void* buffer, uct_rkey_t* key, void** handle)
{
    const rkey_unpack_params none{};
    return Function(owner, buffer, &none, key, handle);
}
#endif

// uct_tl_device_resource_t
struct tl_device {
    char name[UCT_DEVICE_NAME_MAX];
    uct_device_type_t type;
    ucs_sys_device_t sys_device;
};

// struct uct_iface_config
struct iface_config {
    struct {
        uct_alloc_method_t* methods;
        unsigned count;
    } alloc_methods;
    int failure;
    size_t max_num_eps;
};

// uct_tl_t
struct tl {
    char name[UCT_TL_NAME_MAX];
    ucs_status_t (*query_devices)(md*, tl_device**, unsigned* count);
    ucs_status_t (*iface_open)(md*, uct_worker_h, const uct_iface_params_t*, const iface_config*,
                               uct_iface_h*);
    ucs_config_global_list_entry_t config;
    ucs_list_link_t list;
};

using sgl_zcopy = ucs_status_t(uct_ep_h, void* const* buffers, const size_t* lengths,
                               const uct_mem_h* memhs, const uint64_t* remote_addresses,
                               const uct_rkey_t* rkeys, const size_t* counts, const size_t* strides,
                               size_t count, uct_completion_t*);

extern "C" ucs_status_t uct_iface_base_query_v2(uct_iface_h, iface_attr*);

// uct_iface_internal_ops_t
struct iface_internal_ops {
#if UCXZE_UCX_SINCE(20) && UCT_VERNO_MINOR != 21
    ucs_status_t (*iface_query_v2)(uct_iface_h, iface_attr*) = uct_iface_base_query_v2;
#endif
    ucs_status_t (*iface_estimate_perf)(uct_iface_h, perf_attr*);
    void (*iface_vfs_refresh)() = nothing_to_do;
#if UCT_VERNO_MINOR == 20
    ucs_status_t (*iface_mem_element_pack)() = unsupported;
#endif
    ucs_status_t (*ep_query)() = unsupported;
    ucs_status_t (*ep_invalidate)() = unsupported;
    ucs_status_t (*ep_connect_to_ep_v2)() = unsupported;
    int (*iface_is_reachable_v2)(uct_iface_h, const reachable_params*);
    int (*ep_is_connected)(uct_ep_h, const connected_params*);
#if UCXZE_UCX_SINCE(20)
    ucs_status_t (*ep_get_device_ep)() = unsupported;
#endif
#if UCXZE_UCX_SINCE(22)
    sgl_zcopy* ep_put_sgl_zcopy = unsupported;
#endif
#if UCXZE_UCX_SINCE(23)
    sgl_zcopy* ep_get_sgl_zcopy = unsupported;
    ucs_status_t (*ep_outstanding_purge)() = unsupported;
#endif
};

// uct_base_iface_t. Only UCX's own functions touch what follows its public head.
struct base_iface {
    uct_iface_t super;
    const iface_internal_ops* internal_ops;
    std::byte rest[872];
    void* stats; // only with --enable-stats
};

// uct_base_ep_t
struct base_ep {
    uct_ep_t super;
    void* stats; // only with --enable-stats, and unused
};

extern "C" {

extern ucs_class_t uct_base_iface_t_class;
extern ucs_class_t uct_base_ep_t_class;
extern ucs_config_field_t uct_iface_config_table[];
extern ucs_list_link_t uct_components_list;

void uct_component_register(component*);
void uct_tl_register(component*, tl*);
ucs_status_t uct_md_query_single_md_resource(component*, uct_md_resource_desc_t**, unsigned*);
void uct_md_base_md_query(md_attr*);
ucs_status_t uct_single_device_resource(md*, const char* name, uct_device_type_t, ucs_sys_device_t,
                                        tl_device**, unsigned* count);
ucs_status_t uct_base_rkey_compare(component*, uct_rkey_t, uct_rkey_t, const rkey_compare_params*,
                                   int* result);

ucs_status_t uct_base_iface_t_init(base_iface*, ucs_class_t*, int* init_count,
                                   const uct_iface_ops_t*, const iface_internal_ops*, md*,
                                   uct_worker_h, const uct_iface_params_t*, const iface_config*,
                                   ucs_stats_node_t* parent,
                                   const char* name); // these two as `stats`
void uct_base_iface_query(base_iface*, uct_iface_attr_t*);
void uct_base_iface_progress_enable(uct_iface_h, unsigned flags);
void uct_base_iface_progress_disable(uct_iface_h, unsigned flags);
int uct_base_iface_is_reachable(uct_iface_h, const uct_device_addr_t*, const uct_iface_addr_t*);
ucs_status_t uct_iface_handle_ep_err(uct_iface_h, uct_ep_h, ucs_status_t);
ucs_status_t ucm_bistro_patch(void* function, void* replacement, const char* name, void** original,
                              void** restore_point);

// Entry points that UCP calls, for tests and tools that act as it does.
ucs_status_t uct_md_query_v2(uct_md_h, md_attr*);
ucs_status_t uct_md_mem_dereg_v2(uct_md_h, const mem_dereg_params*);
ucs_status_t uct_iface_estimate_perf(uct_iface_h, perf_attr*);

} // extern "C"

} // namespace ucxze::abi
