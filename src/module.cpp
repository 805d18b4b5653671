// The one function that UCX looks up in libuct_ze.
#include "base/util/config.h"
#include "copy/copy.h"
#include "ipc/ipc.h"
#include "ucx/boundary.h"
#include "ucx/ucx_library.h"

extern "C" __attribute__((visibility("default"))) ucs_status_t ucs_module_global_init() noexcept
{
    using namespace ucxze;
    return guarded("ucx-ze", [] {
        if (const std::string cause = ucx_library::mismatch(); !cause.empty()) {
            throw error(UCS_ERR_UNSUPPORTED, "the plugin is not loaded: " + cause);
        }
        ucs_list_add_tail(&ucs_config_global_list, &settings::table().list);
        copy::register_transport();
        ipc::register_transport();
        return UCS_OK;
    });
}
