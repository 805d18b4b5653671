#include "contrib/benchmark/programs/copy_engine.h"

#include "tools/perftest_gpus.h"

#include <dlfcn.h>

#include <cstdlib>

namespace bench
{

bool only_copy_engine()
{
    static const bool only = std::getenv("BENCH_COPY_ENGINE") != nullptr;
    return only;
}

namespace
{

uint32_t moved(uint32_t group)
{
    if (!only_copy_engine()) {
        return group;
    }
    const auto& tile = ucxze::perftest::gpus::instance().at(0);
    return group == tile.compute_group ? tile.copy_group : group;
}

template <typename function>
function* loaders(function* /*own*/, const char* name)
{
    return reinterpret_cast<function*>(dlsym(RTLD_NEXT, name));
}

} // namespace
} // namespace bench

ze_result_t zeCommandQueueCreate(ze_context_handle_t context, ze_device_handle_t device,
                                 const ze_command_queue_desc_t* asked,
                                 ze_command_queue_handle_t* queue)
{
    ze_command_queue_desc_t given = *asked;
    given.ordinal = bench::moved(given.ordinal);
    return bench::loaders(zeCommandQueueCreate, __func__)(context, device, &given, queue);
}

ze_result_t zeCommandListCreate(ze_context_handle_t context, ze_device_handle_t device,
                                const ze_command_list_desc_t* asked, ze_command_list_handle_t* list)
{
    ze_command_list_desc_t given = *asked;
    given.commandQueueGroupOrdinal = bench::moved(given.commandQueueGroupOrdinal);
    return bench::loaders(zeCommandListCreate, __func__)(context, device, &given, list);
}
