// Each part of the driver fills its own dispatch tables.
#pragma once

#include <level_zero/ze_ddi.h>

namespace zesim
{

void fill(ze_global_dditable_t&, ze_api_version_t);
void fill(ze_driver_dditable_t&, ze_api_version_t);
void fill(ze_device_dditable_t&, ze_api_version_t);
void fill(ze_context_dditable_t&, ze_api_version_t);
void fill(ze_mem_dditable_t&, ze_api_version_t);
void fill_sharing(ze_mem_dditable_t&, ze_api_version_t);
void fill(ze_physical_mem_dditable_t&, ze_api_version_t);
void fill(ze_virtual_mem_dditable_t&, ze_api_version_t);
void fill(ze_command_queue_dditable_t&, ze_api_version_t);
void fill(ze_command_list_dditable_t&, ze_api_version_t);
void fill(ze_event_pool_dditable_t&, ze_api_version_t);
void fill(ze_event_dditable_t&, ze_api_version_t);
void fill(ze_fence_dditable_t&, ze_api_version_t);
void fill(ze_module_dditable_t&, ze_api_version_t);
void fill(ze_kernel_dditable_t&, ze_api_version_t);

/// Intel's extension function of that name, or null.
void* find_extension_function(const char* name);

} // namespace zesim
