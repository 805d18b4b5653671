// For a preloaded library, which needs only libc: where the function that it stands in for is.
#pragma once

#include <dlfcn.h>
#include <link.h>

namespace ucxze
{

// A handle under which dlsym finds `symbol`, and not as `own`. Python and Open MPI load libraries
// where RTLD_NEXT does not look; the one that holds `caller` is then asked first.
static inline void* scope_with(const char* symbol, const void* own = nullptr,
                               const void* caller = nullptr)
{
    const auto open_if_it_has = [=](const char* file) -> void* {
        void* const handle = dlopen(file, RTLD_LAZY | RTLD_NOLOAD);
        const void* const found = handle != nullptr ? dlsym(handle, symbol) : nullptr;
        if (handle != nullptr && (found == nullptr || found == own)) {
            dlclose(handle);
            return nullptr;
        }
        return handle;
    };
    if (dlsym(RTLD_NEXT, symbol) != nullptr) {
        return RTLD_NEXT;
    }
    Dl_info of_caller{};
    void* handle = dladdr(caller, &of_caller) != 0 ? open_if_it_has(of_caller.dli_fname) : nullptr;
    link_map* library = nullptr;
    dlinfo(dlopen(nullptr, RTLD_LAZY), RTLD_DI_LINKMAP, &library);
    while (handle == nullptr && (library = library->l_next) != nullptr) {
        handle = open_if_it_has(library->l_name);
    }
    return handle != nullptr ? handle : RTLD_NEXT;
}

} // namespace ucxze
