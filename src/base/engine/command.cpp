#include "base/engine/command.h"

namespace ucxze
{
namespace
{

struct appender {
    ze_command_list_handle_t list;
    ze_event_handle_t done;

    void operator()(marker /*work*/) const
    {
        if (done != nullptr) {
            ZE_CHECK(zeCommandListAppendSignalEvent, list, done);
        }
    }

    void operator()(const plain_copy& work) const
    {
        ZE_CHECK(zeCommandListAppendMemoryCopy, list, work.to, work.from, work.bytes, done, 0,
                 nullptr);
    }

    void operator()(const region_copy& work) const
    {
        // With a depth of zero, drivers before 26.18 make a command of each row.
        const ze_copy_region_t region{0, 0, 0, work.width, work.rows, 1};
        ZE_CHECK(zeCommandListAppendMemoryCopyRegion, list, work.to, &region, work.to_pitch, 0,
                 work.from, &region, work.from_pitch, 0, done, 0, nullptr);
    }

    void operator()(const kernel_launch& work) const
    {
        uint32_t index = 0;
        for (const void* const& buffer : work.buffers) {
            ZE_CHECK(zeKernelSetArgumentValue, work.kernel, index++, sizeof(buffer),
                     buffer != nullptr ? &buffer : nullptr);
        }
        for (const uint64_t& value : work.values) {
            ZE_CHECK(zeKernelSetArgumentValue, work.kernel, index++, sizeof(value), &value);
        }
        const ze_group_count_t groups{work.groups, 1, 1};
        ZE_CHECK(zeCommandListAppendLaunchKernel, list, work.kernel, &groups, done, 0, nullptr);
    }
};

} // namespace

void append(ze_command_list_handle_t list, const engine_work& work, ze_event_handle_t done)
{
    std::visit(appender{list, done}, work);
}

} // namespace ucxze
