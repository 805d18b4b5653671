#include "ucx/network_cards.h"

#include "base/util/error.h"
#include "ucx/abi.h"

#include <ucs/vfs/base/vfs_obj.h>

#include <string>
#include <vector>

namespace ucxze
{
namespace
{

std::vector<std::string> entries_of(const std::string& folder)
{
    std::vector<std::string> names;
    const auto add = [](const char* name, void* list) {
        static_cast<std::vector<std::string>*>(list)->emplace_back(name);
    };
    ucs_vfs_path_list_dir(folder.c_str(), add, &names);
    return names;
}

uint64_t number_in(const std::string& file)
{
    ucs_string_buffer_t text;
    ucs_string_buffer_init(&text);
    ucs_vfs_path_read_file(file.c_str(), &text);
    const uint64_t number = std::strtoull(ucs_string_buffer_cstr(&text), nullptr, 0);
    ucs_string_buffer_cleanup(&text);
    return number;
}

} // namespace

// Only UCX's VFS lists the open domains. It does not say which take a dma-buf, as ib's do.
bool has_card_for_device_memory()
{
    for (const std::string& component : entries_of("/uct/component")) {
        const std::string folder = "/uct/component/" + component + "/memory_domain";
        for (const std::string& domain : entries_of(folder)) {
            const uint64_t types =
                number_in(format("%s/%s/capability/reg_mem_types", folder.c_str(), domain.c_str()));
            if (component == "ib" || (!component.starts_with("ze_") &&
                                      (types & abi::bit(UCS_MEMORY_TYPE_ZE_DEVICE)) != 0)) {
                return true;
            }
        }
    }
    return false;
}

} // namespace ucxze
