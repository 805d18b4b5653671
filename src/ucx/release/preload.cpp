// libucx_ze_preload: before 1.22, UCX loads only the modules that it was built with. This gives
// such a release UCX_PLUGIN_PATH, for our modules. It may land in any program, and so needs only
// libc.
#include "base/util/next_definition.h"

#include <pthread.h>
#include <uct/api/version.h>
#include <unistd.h>

#include <climits>
#include <cstdio>
#include <cstdlib>
#include <cstring>

namespace
{

template <typename Function>
Function* in_scope(void* scope, const char* name)
{
    return reinterpret_cast<Function*>(dlsym(scope, name));
}

bool has_plugin_path(void* scope)
{
    char value[8];
    const auto get =
        in_scope<signed char(const char*, char*, size_t)>(scope, "ucs_global_opts_get_value");
    return get("PLUGIN_PATH", value, sizeof value) == 0;
}

// False if no folder has it.
bool load_module(const char* framework)
{
    const char* folder = std::getenv("UCX_PLUGIN_PATH");
    for (size_t length = 0; folder != nullptr && *folder != 0;
         folder += length + std::strspn(folder + length, ":")) {
        length = std::strcspn(folder, ":");
        char path[PATH_MAX];
        std::snprintf(path, sizeof path, "%.*s/lib%s_ze.so.0", static_cast<int>(length), folder,
                      framework);
        if (access(path, F_OK) != 0) {
            continue;
        }
        if (void* const module = dlopen(path, RTLD_LAZY)) {
            in_scope<signed char()>(module, "ucs_module_global_init")();
        } else {
            std::fprintf(stderr,
                         "ucx-ze: the plugin is not loaded: %s; it was built for UCX %d.%d, so "
                         "configure it with --with-ucx naming this program's\n",
                         dlerror(), UCT_VERNO_MAJOR, UCT_VERNO_MINOR);
        }
        return true;
    }
    return false;
}

template <const char* Framework>
bool has_own_module(void* scope, const char* framework)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    static bool is_found = false;
    if (std::strcmp(framework, Framework) != 0 || has_plugin_path(scope)) {
        return false;
    }
    pthread_once(&once, [] { is_found = load_module(Framework); });
    return is_found;
}

constexpr char transports[] = "uct";
constexpr char perftest[] = "ucx_perftest";

} // namespace

// `modules` is a list such as ":cuda:ze:ib".
extern "C" void ucs_load_modules(const char* framework, const char* modules, void* once,
                                 unsigned flags)
{
    void* const scope = ucxze::scope_with(__func__, reinterpret_cast<void*>(ucs_load_modules),
                                          __builtin_return_address(0));
    char others[256];
    if (has_own_module<transports>(scope, framework) ||
        has_own_module<perftest>(scope, framework)) {
        // Ours takes the place of UCX's own.
        std::snprintf(others, sizeof others, ":%s:", modules);
        if (char* const own = std::strstr(others, ":ze:")) {
            std::memset(own, ':', std::strlen(":ze:"));
        }
        modules = others;
    }
    in_scope<decltype(ucs_load_modules)>(scope, __func__)(framework, modules, once, flags);
}

#if UCT_VERNO_MINOR < 22
// These releases copy their settings before they load any module: see ucp_settings.h.
extern "C" signed char ucp_init_version(unsigned major, unsigned minor, const void* params,
                                        const void* config, void* context)
{
    void* const scope = ucxze::scope_with(__func__, reinterpret_cast<void*>(ucp_init_version),
                                          __builtin_return_address(0));
    has_own_module<transports>(scope, transports);
    return in_scope<decltype(ucp_init_version)>(scope, __func__)(major, minor, params, config,
                                                                 context);
}
#endif
