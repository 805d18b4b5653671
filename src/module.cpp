// The one function that UCX looks up in libuct_ze.
#include "base/util/config.h"
#include "copy/copy.h"
#include "ipc/ipc.h"
#include "ucx/boundary.h"
#include "ucx/ucp_atomics.h"
#include "ucx/ucp_protocols.h"
#include "ucx/ucp_settings.h"
#include "ucx/ucx_library.h"

extern "C" __attribute__((visibility("default"))) ucs_status_t ucs_module_global_init() noexcept
{
    using namespace ucxze;
    const void* const caller = __builtin_return_address(0);
    return guarded("ucx-ze", [caller] {
        if (const std::string cause = ucx_library::bind_to(caller); !cause.empty()) {
            throw error(UCS_ERR_UNSUPPORTED, "the plugin is not loaded: " + cause);
        }
        if (!ucx_library::wants_module()) {
            return UCS_ERR_UNSUPPORTED;
        }
        ucs_list_add_tail(&ucs_config_global_list, &settings::table().list);
        copy::register_transport();
        ipc::register_transport();
        ucp_settings::take_over(copy::listed_device);
        ucp_protocols::take_over();
        ucp_atomics::take_over();
        return UCS_OK;
    });
}
