#include "ucx/ucp_habits.h"

#include "base/util/log.h"
#include "ucx/ucx_library.h"

namespace ucxze::ucp_habits
{
namespace
{

thread_local constinit const uct_completion_t* failing = nullptr;

} // namespace

bool is_opening(const uct_iface_params_t& params)
{
    return (params.field_mask & UCT_IFACE_PARAM_FIELD_ERR_HANDLER) != 0 &&
           ucx_library::is_in_ucp(reinterpret_cast<const void*>(params.err_handler));
}

bool must_take_for_device_memory(const place& where)
{
    // No interface tells how UCX was built, but that assertion is there just when its message is.
    static const bool has_assertions = ucx_library::ucp_holds_text("memtype_op=%d");
    return where.migrates() || has_assertions;
}

failure_watch::failure_watch(const uct_completion_t& failed)
    : outer_(std::exchange(failing, &failed))
{
}

failure_watch::~failure_watch()
{
    failing = outer_;
}

void failure_watch::check_fragment(const uct_completion_t* completion)
{
    if (completion != nullptr && completion == failing) {
        ucs_log_fatal_error(
            "ucx-ze: a get into a staging fragment failed; %s cannot be told, so the "
            "process ends",
            name);
        std::abort();
    }
}

} // namespace ucxze::ucp_habits
