#include "ucx/ucx_library.h"

#include "base/util/error.h"
#include "ucx/abi.h"

#include <dlfcn.h>
#include <link.h>
#include <uct/api/version.h>

#include <cstring>
#include <string_view>
#include <vector>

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
    struct search {
        std::string_view name;
        std::vector<dl_phdr_info> found;
    } wanted{name, {}};
    dl_iterate_phdr(
        [](dl_phdr_info* library, size_t, void* argument) {
            auto& self = *static_cast<search*>(argument);
            if (is_library(library->dlpi_name, self.name)) {
                self.found.push_back(*library);
            }
            return 0;
        },
        &wanted);
    return wanted.found;
}

std::string path_of(const void* symbol)
{
    Dl_info info{};
    return dladdr(symbol, &info) != 0 && info.dli_fname != nullptr ? info.dli_fname : "";
}

// Only libucp states a version, and a program that uses UCT alone has not loaded it.
std::string version_beside(const std::string& libuct)
{
    void* opened = nullptr;
    void* symbol = dlsym(RTLD_DEFAULT, "ucp_get_version");
    if (symbol == nullptr) {
        std::string libucp = libuct;
        libucp.replace(libucp.rfind("libuct"), std::strlen("libuct"), "libucp");
        const std::vector<dl_phdr_info> loaded = loaded_copies("libucp");
        opened = dlopen(loaded.empty() ? libucp.c_str() : loaded.front().dlpi_name,
                        RTLD_LAZY | RTLD_NODELETE);
        symbol = opened != nullptr ? dlsym(opened, "ucp_get_version") : nullptr;
    }
    if (symbol == nullptr) {
        return "of unknown version";
    }
    unsigned major = 0;
    unsigned minor = 0;
    unsigned release = 0;
    reinterpret_cast<void (*)(unsigned*, unsigned*, unsigned*)>(symbol)(&major, &minor, &release);
    return format("%u.%u", major, minor);
}

} // namespace

std::string mismatch()
{
    const std::string bound = path_of(reinterpret_cast<const void*>(&abi::uct_component_register));
    for (const dl_phdr_info& copy : loaded_copies("libuct")) {
        if (bound != copy.dlpi_name) {
            return format("it is linked with %s, but this process also has %s; rebuild it with "
                          "--with-ucx=DIR naming the UCX that the program uses",
                          bound.c_str(), copy.dlpi_name);
        }
    }
    const std::string built_for = format("%d.%d", UCT_VERNO_MAJOR, UCT_VERNO_MINOR);
    if (const std::string found = version_beside(bound); found != built_for) {
        return format("it needs UCX %s, but %s is UCX %s", built_for.c_str(), bound.c_str(),
                      found.c_str());
    }
    if (abi::uct_base_iface_t_class.size != sizeof(abi::base_iface) ||
        abi::uct_base_ep_t_class.size != sizeof(abi::base_ep)) {
        return format("the interfaces of %s have %zu bytes and its endpoints %zu, not %zu and %zu; "
                      "use a UCX %s built without --enable-stats",
                      bound.c_str(), abi::uct_base_iface_t_class.size,
                      abi::uct_base_ep_t_class.size, sizeof(abi::base_iface), sizeof(abi::base_ep),
                      built_for.c_str());
    }
    return "";
}

bool is_in_ucp(const void* function)
{
    return is_library(path_of(function), "libucp");
}

bool ucp_holds_text(std::string_view text)
{
    for (const dl_phdr_info& library : loaded_copies("libucp")) {
        for (int i = 0; i < library.dlpi_phnum; ++i) {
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
