// Holds our declarations of UCX's private types against the debug information in its binaries.
#include "src/ucx/release/abi.h"
#include "src/ucx/release/perftest_abi.h"
#include "src/ucx/release/ucp_abi.h"
#include "test/support/fixtures/library_copies.h"
#include "test/support/support.h"

#include <cstring>
#include <sstream>

namespace ucxze::test
{
namespace
{

struct member {
    std::string name;
    size_t offset;
    size_t size;

    bool operator==(const member&) const = default;
};

std::ostream& operator<<(std::ostream& stream, const member& one)
{
    return stream << one.name << " at " << one.offset << ", " << one.size << " bytes";
}

struct layout {
    std::string type; ///< UCX's name for it
    size_t size;
    std::vector<member> members;
};

// NOLINTBEGIN(bugprone-sizeof-expression): members that are pointers have sizes too
#define AS(theirs, ours)                                                                           \
    member                                                                                         \
    {                                                                                              \
        theirs, offsetof(our_type, ours), sizeof(our_type::ours)                                   \
    }
#define AT(name) AS(#name, name)
// For a member that some releases lack.
#define MAYBE(name)                                                                                \
    []<typename Type>(Type*) {                                                                     \
        if constexpr (requires { Type::name; }) {                                                  \
            return member{#name, offsetof(Type, name), sizeof(Type::name)};                        \
        }                                                                                          \
        return member{};                                                                           \
    }(static_cast<our_type*>(nullptr))
#define LAYOUT(ours, theirs, ...)                                                                  \
    [] {                                                                                           \
        using our_type = ours;                                                                     \
        layout made{theirs, sizeof(our_type), {__VA_ARGS__}};                                      \
        std::erase(made.members, member{});                                                        \
        return made;                                                                               \
    }()

std::string uct_library()
{
    return library_of("uct_query_components");
}

std::string pahole(const std::string& binary, const std::string& type)
{
    const std::string text = run_command({"pahole", "-C", type, binary}).output;
    std::string first, tag, name; // as in "typedef struct name name_t;"
    std::istringstream(text) >> first >> tag >> name;
    return first == "typedef" && name != "{" ? pahole(binary, name) : text;
}

/// pahole ends a member's line with its name, offset and size, and indents it by its depth.
std::vector<member> members_of(const std::string& text, size_t depth = 1)
{
    std::vector<member> members;
    for (const std::string& line : lines_with(text, ";")) {
        member found{};
        const size_t comment = line.find("/*");
        if (line.find_first_not_of('\t') != depth || comment == std::string::npos ||
            !(std::istringstream(line.substr(comment + 2)) >> found.offset >> found.size)) {
            continue;
        }
        const size_t end = line.find_first_of("[);");
        const size_t start = line.find_last_of(" *", end) + 1;
        found.name = line.substr(start, end - start);
        members.push_back(found);
    }
    return members;
}

layout real_layout(const std::string& binary, const std::string& type)
{
    const std::string text = pahole(binary, type);
    const size_t size = text.rfind("/* size: ");
    if (size == std::string::npos) {
        throw std::runtime_error("pahole does not describe " + type + ": " + text);
    }
    return {type, std::stoul(text.substr(size + std::strlen("/* size: "))), members_of(text)};
}

void expect_among(const std::vector<member>& real, const std::vector<member>& ours)
{
    for (const member& one : ours) {
        EXPECT_NE(std::find(real.begin(), real.end(), one), real.end())
            << one << " is not among " << testing::PrintToString(real);
    }
}

class host_abi : public testing::Test
{
    void SetUp() override
    {
        if (pahole(uct_library(), "uct_md").find("ops;") == std::string::npos) {
            GTEST_SKIP() << "this UCX has no debug information";
        }
    }
};

SUITE_TAGS(host_abi, "no_driver other_programs");

TEST_F(host_abi, every_size_and_offset_matches_libuct)
{
    using namespace abi;
    const std::vector<layout> layouts
    {
        LAYOUT(md_attr, "uct_md_attr_v2_t", AT(field_mask), AT(max_alloc), AT(max_reg), AT(flags),
               AT(reg_mem_types), AT(reg_nonblock_mem_types), AT(cache_mem_types),
               MAYBE(gva_mem_types), AT(detect_mem_types), AT(alloc_mem_types),
               AT(access_mem_types), AT(dmabuf_mem_types), AT(reg_cost), AT(component_name),
               AT(rkey_packed_size), AT(local_cpus), AT(exported_mkey_packed_size), AT(global_id),
               AT(reg_alignment), MAYBE(required_mem_flags)),
#if UCXZE_UCX_SINCE(22)
            LAYOUT(mem_attr, "uct_md_mem_attr_v2_t", AT(field_mask), AT(mem_type), AT(sys_dev),
                   AT(base_address), AT(alloc_length), AT(dmabuf_fd), AT(dmabuf_offset),
                   AT(mem_flags)),
#endif
            LAYOUT(mem_reg_params, "uct_md_mem_reg_params_t", AT(field_mask), AT(flags),
                   AT(dmabuf_fd), AT(dmabuf_offset), MAYBE(mem_type)),
            LAYOUT(mem_dereg_params, "uct_md_mem_dereg_params_t", AT(field_mask), AT(flags),
                   AT(memh), AT(comp)),
            LAYOUT(mkey_pack_params, "uct_md_mkey_pack_params_t", AT(field_mask), AT(flags)),
#if UCXZE_UCX_SINCE(19)
            LAYOUT(rkey_unpack_params, "uct_rkey_unpack_params_t", AT(field_mask), AT(sys_device)),
#endif
            LAYOUT(rkey_compare_params, "uct_rkey_compare_params_t", AT(field_mask)),
            LAYOUT(perf_attr, "uct_perf_attr_t", AT(field_mask), AT(operation),
                   AT(local_memory_type), AT(remote_memory_type), AT(local_sys_device),
                   AT(remote_sys_device), AT(send_pre_overhead), AT(send_post_overhead),
                   AT(recv_overhead), AT(bandwidth), MAYBE(path_bandwidth), AT(latency),
                   AT(max_inflight_eps), AT(flags)),
#if UCXZE_UCX_SINCE(22)
            LAYOUT(iface_attr, "uct_iface_attr_v2_t", AT(field_mask), AT(max_put_sgl_zcopy_count),
                   MAYBE(max_get_sgl_zcopy_count), AT(cap), AT(tx_token_length),
                   AT(rx_token_length), AT(tx_token), AT(rx_token)),
#endif
            LAYOUT(reachable_params, "uct_iface_is_reachable_params_t", AT(field_mask),
                   AT(device_addr), AT(iface_addr), AT(info_string), AT(info_string_length),
                   AT(scope), MAYBE(device_addr_length), MAYBE(iface_addr_length)),
            LAYOUT(connected_params, "uct_ep_is_connected_params_t", AT(field_mask),
                   AT(device_addr), AT(iface_addr), AT(ep_addr)),
            LAYOUT(md_ops, "uct_md_ops_t", AT(close), AT(query), AT(mem_alloc), AT(mem_free),
                   AT(mem_advise), AT(mem_reg), AT(mem_dereg), AT(mem_query), AT(mkey_pack),
                   AT(mem_attach), AT(detect_memory_type), MAYBE(mem_elem_pack),
                   MAYBE(mem_elem_release)),
            LAYOUT(md, "uct_md", AT(ops), AT(component)),
            LAYOUT(component, "uct_component", AT(name), AT(query_md_resources), AT(md_open),
                   AT(cm_open), AT(rkey_unpack), AT(rkey_ptr), AT(rkey_release), AT(rkey_compare),
                   AT(md_config), AT(cm_config), AT(tl_list), AT(list), AT(flags), AT(md_vfs_init)),
            LAYOUT(tl_device, "uct_tl_device_resource_t", AT(name), AT(type), AT(sys_device)),
            LAYOUT(iface_config, "uct_iface_config", AT(alloc_methods), AT(failure),
                   AT(max_num_eps)),
            LAYOUT(tl, "uct_tl_t", AT(name), AT(query_devices), AT(iface_open), AT(config),
                   AT(list)),
            LAYOUT(iface_internal_ops, "uct_iface_internal_ops_t", MAYBE(iface_query_v2),
                   AT(iface_estimate_perf), AT(iface_vfs_refresh), MAYBE(iface_mem_element_pack),
                   AT(ep_query), AT(ep_invalidate), AT(ep_connect_to_ep_v2),
                   AT(iface_is_reachable_v2), AT(ep_is_connected), MAYBE(ep_get_device_ep),
                   MAYBE(ep_put_sgl_zcopy), MAYBE(ep_get_sgl_zcopy), MAYBE(ep_outstanding_purge)),
    };
    for (const layout& ours : layouts) {
        TRACE(ours.type);
        const layout real = real_layout(uct_library(), ours.type);
        EXPECT_EQ(ours.size, real.size);
        EXPECT_EQ(ours.members, real.members);
    }
}

TEST_F(host_abi, the_base_classes_have_the_same_head_and_size_but_for_statistics)
{
    for (const layout& ours :
         {LAYOUT(abi::base_iface, "uct_base_iface_t", AT(super), AT(internal_ops)),
          LAYOUT(abi::base_ep, "uct_base_ep_t", AT(super))}) {
        const layout real = real_layout(uct_library(), ours.type);
        EXPECT_EQ(ours.size, real.size + (real.members.back().name == "stats" ? 0 : sizeof(void*)));
        expect_among(real.members, ours.members);
    }
}

TEST_F(host_abi, what_we_read_of_protocols_matches_libucp)
{
    using namespace abi;
    const std::string library = library_of("ucp_cleanup");
    const std::vector<layout> whole{
        LAYOUT(proto_candidate, "ucp_proto_init_elem_t", AT(proto_id), AT(cfg_thresh)),
        LAYOUT(proto_init_params, "ucp_proto_init_params_t", AT(select_param), AT(ctx)),
        LAYOUT(proto_common_init_params, "ucp_proto_common_init_params_t", AT(super)),
        LAYOUT(am_handler, "ucp_am_handler_t", AT(cb), AT(proxy_cb)),
        LAYOUT(atomic_req_hdr, "ucp_atomic_req_hdr_t", AT(address), AT(length), AT(opcode)),
    };
    for (const layout& ours : whole) {
        EXPECT_EQ(ours.size, real_layout(library, ours.type).size) << ours.type;
        expect_among(real_layout(library, ours.type).members, ours.members);
    }
    for (const layout& head :
         {LAYOUT(proto, "ucp_proto", AT(name), AT(probe)),
          LAYOUT(proto_select_param, "ucp_proto_select_param", AT(dt_class))}) {
        expect_among(members_of(pahole(library, head.type)), head.members);
    }
    const layout nested = LAYOUT(proto_probe_ctx, "ucp_proto_probe_ctx", AT(buffer), AT(length));
    expect_among(members_of(pahole(library, nested.type), 2), nested.members);
}

TEST_F(host_abi, operations_have_the_same_numbers)
{
    const std::string text = pahole(uct_library(), "uct_ep_operation_t");
    const auto number = [&](const char* name) {
        const std::string line = lines_with(text, name).at(0);
        return abi::ep_operation(std::stoul(line.substr(line.find('=') + 1)));
    };
    EXPECT_EQ(number("UCT_EP_OP_PUT_SHORT"), abi::ep_operation::put_short);
    EXPECT_EQ(number("UCT_EP_OP_PUT_ZCOPY"), abi::ep_operation::put_zcopy);
    EXPECT_EQ(number("UCT_EP_OP_GET_SHORT"), abi::ep_operation::get_short);
    EXPECT_EQ(number("UCT_EP_OP_GET_ZCOPY"), abi::ep_operation::get_zcopy);
}

TEST_F(host_abi, the_perftest_module_matches_ucx_perftest)
{
    using namespace perftest;
    const std::string library = uct_library();
    const std::string program = library.substr(0, library.rfind('/')) + "/../bin/ucx_perftest";

    const layout calls = LAYOUT(memory_calls, "ucx_perf_allocator", AS("mem_type", type),
                                AS("init", start_thread), AS("uct_alloc", allocate),
                                AS("uct_free", release), AS("memcpy", copy), AS("memset", fill));
    EXPECT_EQ(calls.members, real_layout(program, calls.type).members);

    for (const layout& part :
         {LAYOUT(group_calls, "ucx_perf_rte", AS("group_index", own_index)),
          LAYOUT(test_state, "ucx_perf_params", AS("rte_group", group), AS("rte", calls))}) {
        expect_among(members_of(pahole(program, part.type)), part.members);
    }

    layout uct = LAYOUT(uct_state, "ucx_perf_context", AT(md), AS("send_mem", send_buffer),
                        AS("recv_mem", receive_buffer));
    for (member& one : uct.members) {
        one.offset += uct_state_offset;
    }
    const std::string context = pahole(program, uct.type);
    EXPECT_EQ(members_of(context).at(0).name, "params");
    expect_among(members_of(context, 3), uct.members);
}
//  NOLINTEND(bugprone-sizeof-expression)

} // namespace
} // namespace ucxze::test
