#include "ucx/ucx_library.h"

#include "base/util/error.h"
#include "base/util/loaded_objects.h"
#include "ucx/release/abi.h"

#include <dlfcn.h>
#include <fnmatch.h>
#include <ucs/config/global_opts.h>

#include <algorithm>
#include <cstring>
#include <span>
#include <string_view>

namespace ucxze::ucx_library
{
namespace
{

// Python wheels rename theirs, as in libuct-1a2b3c4d.so.0.
bool is_library(std::string_view path, std::string_view name)
{
    const std::string_view file = path.substr(path.rfind('/') + 1);
    return file.starts_with(name) && file.size() > name.size() &&
           (file[name.size()] == '.' || file[name.size()] == '-');
}

std::vector<dl_phdr_info> loaded_copies(std::string_view name)
{
    std::vector<dl_phdr_info> found = loaded_objects();
    std::erase_if(found, [name](const auto& each) { return !is_library(each.dlpi_name, name); });
    return found;
}

std::string path_of(const void* symbol)
{
    Dl_info info{};
    return dladdr(symbol, &info) != 0 && info.dli_fname != nullptr ? info.dli_fname : "";
}

// Where symbols are looked up: as the dynamic loader does for us, or in one copy of UCX.
void* libuct = RTLD_DEFAULT;
void* libucp = RTLD_DEFAULT;

std::string libucs_of(void* handle)
{
    return path_of(dlsym(handle, "ucs_rcache_create"));
}

// Null if no such library stands on that libucs.
void* copy_above(const std::string& libucs, std::string_view name)
{
    for (const dl_phdr_info& copy : loaded_copies(name)) {
        if (void* const handle = handle_of(copy); handle && libucs_of(handle) == libucs) {
            return handle;
        }
    }
    return nullptr;
}

void rebind_to(void* handle)
{
    const auto in_that_copy = [handle](const char* name) {
        const std::string_view prefix = std::string_view(name).substr(0, 4);
        const bool is_ucx = prefix == "ucs_" || prefix == "uct_" || prefix == "ucm_";
        return is_ucx ? dlsym(handle, name) : nullptr;
    };
    for (const dl_phdr_info& object : loaded_objects()) {
        if (holds_address(object, &libuct) || is_library(object.dlpi_name, "libucx_ze_core")) {
            rebind_imports(object, in_that_copy);
        }
    }
}

// A program that uses UCT alone has not loaded it.
void* find_libucp(std::string libuct_path)
{
    if (libuct == RTLD_DEFAULT && dlsym(RTLD_DEFAULT, "ucp_get_version") != nullptr) {
        return RTLD_DEFAULT;
    }
    if (void* const loaded = copy_above(libucs_of(libuct), "libucp")) {
        return loaded;
    }
    libuct_path.replace(libuct_path.rfind("libuct"), std::strlen("libuct"), "libucp");
    return dlopen(libuct_path.c_str(), RTLD_LAZY | RTLD_NODELETE);
}

// Only libucp states one.
std::string version()
{
    void* const function = dlsym(libucp, "ucp_get_version");
    if (function == nullptr) {
        return "of unknown version";
    }
    unsigned major = 0;
    unsigned minor = 0;
    unsigned release = 0;
    reinterpret_cast<void (*)(unsigned*, unsigned*, unsigned*)>(function)(&major, &minor, &release);
    return format("%u.%u", major, minor);
}

} // namespace

void* symbol(const char* name)
{
    void* const found = dlsym(std::string_view(name).starts_with("ucp_") ? libucp : libuct, name);
    // UCX's malloc hooks deadlock if they are the first to ask for an error.
    dlerror();
    return found;
}

std::string bind_to(const void* caller)
{
    static std::string served;
    const std::string libucs =
        is_library(path_of(caller), "libucs") ? path_of(caller) : libucs_of(RTLD_DEFAULT);
    if (!served.empty()) {
        return format("it serves one copy of UCX in a process, which is %s, and so %s takes GPU "
                      "memory for host memory; have all libraries use one UCX",
                      served.c_str(), libucs.c_str());
    }
    libuct = libucs_of(RTLD_DEFAULT) == libucs ? RTLD_DEFAULT : copy_above(libucs, "libuct");
    const std::string bound = path_of(symbol("uct_component_register"));
    libucp = find_libucp(bound);
    const std::string built_for = format("%d.%d", UCT_VERNO_MAJOR, UCT_VERNO_MINOR);
    if (const std::string found = version(); found != built_for) {
        return format("it needs UCX %s, but %s is UCX %s; configure it with --with-ucx naming that "
                      "one, which may be 1.17 to 1.23",
                      built_for.c_str(), bound.c_str(), found.c_str());
    }
    if (libuct != RTLD_DEFAULT) {
        rebind_to(libuct);
    }
    const auto size_of = [](const char* name) {
        return static_cast<const ucs_class_t*>(symbol(name))->size;
    };
    const size_t iface_size = size_of("uct_base_iface_t_class");
    const size_t ep_size = size_of("uct_base_ep_t_class");
    if (iface_size > sizeof(abi::base_iface) || ep_size > sizeof(abi::base_ep)) {
        return format(
            "the interfaces of %s have %zu bytes and its endpoints %zu, more than %zu and %zu; "
            "use an unmodified UCX %s",
            bound.c_str(), iface_size, ep_size, sizeof(abi::base_iface), sizeof(abi::base_ep),
            built_for.c_str());
    }
    served = libucs;
    return "";
}

bool wants_module()
{
#if !UCXZE_UCX_SINCE(22)
    // Having been read, it is not reported as unused.
    ucs_config_field_t fields[] = {{"PLUGIN_PATH", "", "", 0, UCS_CONFIG_TYPE_STRING}, {}};
    ucs_config_global_list_entry_t table{"", "", fields, sizeof(char*), {}, 0};
    char* ignored = nullptr;
    ucs_config_parser_fill_opts(&ignored, &table, UCS_DEFAULT_ENV_PREFIX, 1);
    ucs_config_parser_release_opts(&ignored, fields);
#endif
    const ucs_config_allow_list_t& modules = ucs_global_opts.modules;
    const std::span names(modules.array.names, modules.array.count);
    return modules.mode == UCS_CONFIG_ALLOW_LIST_ALLOW_ALL ||
           (modules.mode == UCS_CONFIG_ALLOW_LIST_ALLOW) ==
               std::ranges::any_of(names,
                                   [](const char* each) { return fnmatch(each, "ze", 0) == 0; });
}

bool is_in_ucp(const void* function)
{
    return is_library(path_of(function), "libucp");
}

bool ucp_holds_text(std::string_view text)
{
    for (const dl_phdr_info& library : loaded_copies("libucp")) {
        const bool is_served = holds_address(library, symbol("ucp_cleanup"));
        for (int i = 0; is_served && i < library.dlpi_phnum; ++i) {
            const auto& segment = library.dlpi_phdr[i];
            const auto* start = reinterpret_cast<const void*>(library.dlpi_addr + segment.p_vaddr);
            if (segment.p_type == PT_LOAD && segment.p_flags == PF_R &&
                memmem(start, segment.p_filesz, text.data(), text.size()) != nullptr) {
                return true;
            }
        }
    }
    return false;
}

} // namespace ucxze::ucx_library
