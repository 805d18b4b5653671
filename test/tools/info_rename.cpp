// Preloaded, gives every device the name in ZE_TEST_NAME.
#include <dlfcn.h>
#include <level_zero/ze_api.h>

#include <cstdio>
#include <cstdlib>

ze_result_t zeDeviceGetProperties(ze_device_handle_t device, ze_device_properties_t* properties)
{
    const auto real =
        reinterpret_cast<decltype(&zeDeviceGetProperties)>(dlsym(RTLD_NEXT, __func__));
    const ze_result_t result = real(device, properties);
    std::snprintf(properties->name, sizeof(properties->name), "%s", std::getenv("ZE_TEST_NAME"));
    return result;
}
