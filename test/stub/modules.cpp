// A launch names its kernel only by the address of its code, so the stub looks at what Intel's
// compiler has built. The call itself goes to the driver unchanged.
#include "test/stub/builtin_kernels.h"

#include <dlfcn.h>
#include <level_zero/ze_api.h>

// UCX may have loaded the loader where RTLD_NEXT does not look.
#define IN_LOADER(name)                                                                            \
    reinterpret_cast<decltype(&(name))>(                                                           \
        dlsym(dlopen("libze_loader.so.1", RTLD_LAZY | RTLD_NOLOAD), #name))

[[gnu::visibility("default")]] ze_result_t zeModuleCreate(ze_context_handle_t context,
                                                          ze_device_handle_t device,
                                                          const ze_module_desc_t* description,
                                                          ze_module_handle_t* module,
                                                          ze_module_build_log_handle_t* log)
{
    const ze_result_t result = IN_LOADER(zeModuleCreate)(context, device, description, module, log);
    const auto get_binary = IN_LOADER(zeModuleGetNativeBinary);
    size_t size = 0;
    if (result == ZE_RESULT_SUCCESS && get_binary(*module, &size, nullptr) == ZE_RESULT_SUCCESS) {
        std::string file(size, 0);
        get_binary(*module, &size, reinterpret_cast<uint8_t*>(file.data()));
        gpu_stub::add_module(std::move(file));
    }
    return result;
}
