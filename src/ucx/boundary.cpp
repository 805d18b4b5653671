#include "ucx/boundary.h"

namespace ucxze
{

ucs_status_t report_exception(const char* name, ucs_log_level_t level) noexcept
{
    try {
        throw;
    } catch (const error& failure) {
        ucs_log(level, "%s: %s", name, failure.what());
        return failure.status();
    } catch (const std::bad_alloc&) {
        ucs_log(level, "%s: out of memory", name);
        return UCS_ERR_NO_MEMORY;
    } catch (const std::exception& failure) {
        ucs_log(level, "%s: %s", name, failure.what());
        return UCS_ERR_IO_ERROR;
    }
}

} // namespace ucxze
