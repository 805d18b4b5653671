#include "base/device/driver_call.h"

namespace ucxze
{
namespace
{

const char* result_name(ze_result_t code)
{
#define NAME(result)                                                                               \
    case result:                                                                                   \
        return #result
    switch (code) {
        NAME(ZE_RESULT_NOT_READY);
        NAME(ZE_RESULT_ERROR_DEVICE_LOST);
        NAME(ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY);
        NAME(ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY);
        NAME(ZE_RESULT_ERROR_MODULE_BUILD_FAILURE);
        NAME(ZE_RESULT_ERROR_DEVICE_REQUIRES_RESET);
        NAME(ZE_RESULT_ERROR_DEVICE_IN_LOW_POWER_STATE);
        NAME(ZE_RESULT_ERROR_INSUFFICIENT_PERMISSIONS);
        NAME(ZE_RESULT_ERROR_NOT_AVAILABLE);
        NAME(ZE_RESULT_ERROR_DEPENDENCY_UNAVAILABLE);
        NAME(ZE_RESULT_ERROR_UNINITIALIZED);
        NAME(ZE_RESULT_ERROR_UNSUPPORTED_VERSION);
        NAME(ZE_RESULT_ERROR_UNSUPPORTED_FEATURE);
        NAME(ZE_RESULT_ERROR_INVALID_ARGUMENT);
        NAME(ZE_RESULT_ERROR_INVALID_NULL_HANDLE);
        NAME(ZE_RESULT_ERROR_HANDLE_OBJECT_IN_USE);
        NAME(ZE_RESULT_ERROR_INVALID_NULL_POINTER);
        NAME(ZE_RESULT_ERROR_INVALID_SIZE);
        NAME(ZE_RESULT_ERROR_UNSUPPORTED_SIZE);
        NAME(ZE_RESULT_ERROR_UNSUPPORTED_ALIGNMENT);
        NAME(ZE_RESULT_ERROR_INVALID_SYNCHRONIZATION_OBJECT);
        NAME(ZE_RESULT_ERROR_INVALID_ENUMERATION);
        NAME(ZE_RESULT_ERROR_UNSUPPORTED_ENUMERATION);
        NAME(ZE_RESULT_ERROR_INVALID_COMMAND_LIST_TYPE);
        NAME(ZE_RESULT_ERROR_OVERLAPPING_REGIONS);
        NAME(ZE_RESULT_ERROR_UNKNOWN);
    default:
        return nullptr;
    }
#undef NAME
}

} // namespace

ucs_status_t driver_result::status() const
{
    if (peer_status != UCS_OK) {
        return peer_status;
    }
    switch (code) {
    case ZE_RESULT_SUCCESS:
        return UCS_OK;
    case ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY:
    case ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY:
        return UCS_ERR_NO_MEMORY;
    case ZE_RESULT_ERROR_DEVICE_LOST:
    case ZE_RESULT_ERROR_DEVICE_REQUIRES_RESET:
        return UCS_ERR_NO_DEVICE;
    default:
        return UCS_ERR_IO_ERROR;
    }
}

std::string driver_result::text() const
{
    if (peer_status != UCS_OK) {
        return call;
    }
    const char* name = result_name(code);
    return name != nullptr ? format("%s returned %s", call, name)
                           : format("%s returned 0x%x", call, static_cast<unsigned>(code));
}

} // namespace ucxze
