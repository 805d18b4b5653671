#include "ucx/md.h"

#include "base/util/config_parser.h"

#include <algorithm>
#include <cstdio>

namespace ucxze
{
namespace
{

// In the order of memory_kind.
constexpr ucs_memory_type_t ucx_types[] = {UCS_MEMORY_TYPE_HOST, UCS_MEMORY_TYPE_ZE_HOST,
                                           UCS_MEMORY_TYPE_ZE_DEVICE, UCS_MEMORY_TYPE_ZE_MANAGED};

} // namespace

ucs_memory_type_t to_ucx(memory_kind kind)
{
    return ucx_types[static_cast<size_t>(kind)];
}

memory_kind from_ucx(ucs_memory_type_t type)
{
    const auto* found = std::ranges::find(ucx_types, type);
    return found == std::end(ucx_types) ? memory_kind::pageable
                                        : static_cast<memory_kind>(found - ucx_types);
}

dereg_request::dereg_request(const abi::mem_dereg_params& params)
{
    using fields = abi::mem_dereg_params;
    const auto has = [&params](uint64_t field) { return (params.field_mask & field) != 0; };
    handle = has(fields::field_memh) ? params.memh : nullptr;
    invalidates = has(fields::field_flags) && (params.flags & fields::flag_invalidate) != 0;
    completion = has(fields::field_completion) ? params.comp : nullptr;
    if (handle == nullptr) {
        throw error(UCS_ERR_INVALID_PARAM, "deregistration needs a memory handle");
    }
}

const device& md::pick_device(const char* variable, unsigned ordinal,
                              std::span<const device* const> candidates)
{
    if (ordinal < candidates.size()) {
        return *candidates[ordinal];
    }
    refuse_setting(variable, std::to_string(ordinal).c_str(),
                   format("a device number from 0 to %zu", candidates.size() - 1).c_str(), "0");
    return *candidates.front();
}

abi::component make_component(const char* name, const ucs_config_global_list_entry_t& md_settings)
{
    abi::component made{};
    std::snprintf(made.name, sizeof(made.name), "%s", name);
    made.query_md_resources = abi::uct_md_query_single_md_resource;
    made.cm_open = unsupported;
    made.rkey_ptr = unsupported;
    made.rkey_compare = abi::uct_base_rkey_compare;
    made.md_config = md_settings;
    made.cm_config.name = "";
    made.cm_config.prefix = "";
    made.md_vfs_init = nothing_to_do;
    return made;
}

void register_component(abi::component& component, abi::tl& transport)
{
    ucs_list_head_init(&component.tl_list);
    abi::uct_component_register(&component);
    abi::uct_tl_register(&component, &transport);
}

} // namespace ucxze
