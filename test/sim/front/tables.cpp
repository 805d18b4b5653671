// The symbols that the loader looks up. Loader 1.8 needs every one, even if its table stays empty.
#include "tables.h"

#include <cstdio>
#include <exception>

namespace
{

template <typename Table>
ze_result_t offer(ze_api_version_t version, void* table) noexcept
try {
    zesim::fill(*static_cast<Table*>(table), version);
    return ZE_RESULT_SUCCESS;
} catch (const std::exception& error) {
    std::fprintf(stderr, "zesim: %s\n", error.what());
    return ZE_RESULT_ERROR_UNINITIALIZED;
}

} // namespace

// Each takes its symbol from a label, so that one signature serves all the table types.
#define EXPORT_TABLE(name, result)                                                                 \
    extern "C" ZE_DLLEXPORT ze_result_t name(ze_api_version_t, void*) asm(#name "ProcAddrTable");  \
    ze_result_t name([[maybe_unused]] ze_api_version_t version, [[maybe_unused]] void* table)      \
    {                                                                                              \
        return result;                                                                             \
    }
#define FILLED(name, type) EXPORT_TABLE(name, offer<ze_##type##_dditable_t>(version, table))
#define EMPTY(name) EXPORT_TABLE(name, ZE_RESULT_SUCCESS)

FILLED(zeGetGlobal, global)
FILLED(zeGetDriver, driver)
FILLED(zeGetDevice, device)
FILLED(zeGetContext, context)
FILLED(zeGetCommandQueue, command_queue)
FILLED(zeGetCommandList, command_list)
FILLED(zeGetEvent, event)
FILLED(zeGetEventPool, event_pool)
FILLED(zeGetFence, fence)
FILLED(zeGetKernel, kernel)
FILLED(zeGetModule, module)
FILLED(zeGetMem, mem)
FILLED(zeGetPhysicalMem, physical_mem)
FILLED(zeGetVirtualMem, virtual_mem)

EMPTY(zeGetImage)
EMPTY(zeGetModuleBuildLog)
EMPTY(zeGetSampler)
EMPTY(zetGetDevice)
EMPTY(zetGetContext)
EMPTY(zetGetCommandList)
EMPTY(zetGetKernel)
EMPTY(zetGetModule)
EMPTY(zetGetDebug)
EMPTY(zetGetMetric)
EMPTY(zetGetMetricGroup)
EMPTY(zetGetMetricQuery)
EMPTY(zetGetMetricQueryPool)
EMPTY(zetGetMetricStreamer)
EMPTY(zetGetTracerExp)
EMPTY(zesGetDevice)
EMPTY(zesGetDriver)
EMPTY(zesGetDiagnostics)
EMPTY(zesGetEngine)
EMPTY(zesGetFabricPort)
EMPTY(zesGetFan)
EMPTY(zesGetFirmware)
EMPTY(zesGetFrequency)
EMPTY(zesGetLed)
EMPTY(zesGetMemory)
EMPTY(zesGetPerformanceFactor)
EMPTY(zesGetPower)
EMPTY(zesGetPsu)
EMPTY(zesGetRas)
EMPTY(zesGetScheduler)
EMPTY(zesGetStandby)
EMPTY(zesGetTemperature)
