// Level Zero with no UCX, in each style of submission. Every flow has a queue of its own.
#include "base/kernel/copy_list.h"
#include "base/kernel/spirv.h"
#include "contrib/benchmark/programs/copy_engine.h"
#include "contrib/benchmark/programs/link.h"
#include "contrib/benchmark/programs/release_stack.h"
#include "tools/perftest_gpus.h"

#include <utility>

namespace bench
{
namespace
{

using ucxze::perftest::gpus;
using ucxze::perftest::immediate_list;
using ucxze::perftest::zeroed;

struct engine {
    const gpus::tile& tile;
    uint32_t group;
};

/// The plugin's choice: compute within a device, otherwise a copy engine at the source if it can.
engine engine_for(const flow& route)
{
    const gpus& all = gpus::instance();
    bool from_device = route.source.kind == memory_kind::device;
    const gpus::tile& tile = all.at((from_device ? route.source : route.destination).rank);
    bool within_device = from_device && route.destination.kind == memory_kind::device &&
                         &tile == &all.at(route.destination.rank);
    return {tile, within_device && !only_copy_engine() ? tile.compute_group : tile.copy_group};
}

void append(ze_command_list_handle_t list, const transfer& one, ze_event_handle_t done = nullptr)
{
    ZE_OR_THROW(zeCommandListAppendMemoryCopy, list, one.destination, one.source, one.where.size,
                done, 0, nullptr);
}

/// "blocking" submits and waits for each copy; "list" does so once for all.
class regular_lists final : public link
{
public:
    regular_lists(const point& first, bool blocking) : blocking_(blocking)
    {
        ze_context_handle_t context = gpus::instance().context();
        for (const flow& route : first.flows) {
            engine chosen = engine_for(route);
            auto queue = zeroed<ze_command_queue_desc_t>(ZE_STRUCTURE_TYPE_COMMAND_QUEUE_DESC);
            auto list = zeroed<ze_command_list_desc_t>(ZE_STRUCTURE_TYPE_COMMAND_LIST_DESC);
            queue.ordinal = list.commandQueueGroupOrdinal = chosen.group;
            lane& made = lanes_.emplace_back();
            ZE_OR_THROW(zeCommandQueueCreate, context, chosen.tile.device, &queue, &made.queue);
            owned_.add(zeCommandQueueDestroy, made.queue);
            ZE_OR_THROW(zeCommandListCreate, context, chosen.tile.device, &list, &made.list);
            owned_.add(zeCommandListDestroy, made.list);
        }
    }

    void run(std::span<const transfer> round) override
    {
        for (const transfer& one : round) {
            append(lanes_[one.flow_index].list, one);
            if (blocking_) {
                execute({&lanes_[one.flow_index], 1});
            }
        }
        if (!blocking_) {
            execute(lanes_);
        }
    }

private:
    struct lane {
        ze_command_queue_handle_t queue;
        ze_command_list_handle_t list;
    };

    static void execute(std::span<lane> lanes)
    {
        for (lane& one : lanes) {
            ZE_OR_THROW(zeCommandListClose, one.list);
            ZE_OR_THROW(zeCommandQueueExecuteCommandLists, one.queue, 1, &one.list, nullptr);
        }
        for (lane& one : lanes) {
            ZE_OR_THROW(zeCommandQueueSynchronize, one.queue, UINT64_MAX);
            ZE_OR_THROW(zeCommandListReset, one.list);
        }
    }

    const bool blocking_;
    std::vector<lane> lanes_;
    release_stack owned_;
};

class event_supply
{
public:
    ze_event_handle_t next()
    {
        if (in_use_ == events_.size()) {
            add_events();
        }
        return events_[in_use_++];
    }

    void wait_for_all()
    {
        for (ze_event_handle_t event : std::span(events_).first(std::exchange(in_use_, 0))) {
            ze_result_t result = ZE_RESULT_NOT_READY;
            while (result == ZE_RESULT_NOT_READY) {
                result = zeEventQueryStatus(event);
            }
            ucxze::perftest::check_ze(result, "zeEventQueryStatus");
            ZE_OR_THROW(zeEventHostReset, event);
        }
    }

private:
    void add_events()
    {
        auto description = zeroed<ze_event_pool_desc_t>(ZE_STRUCTURE_TYPE_EVENT_POOL_DESC);
        description.flags = ZE_EVENT_POOL_FLAG_HOST_VISIBLE;
        description.count = 128;
        ze_event_pool_handle_t pool = nullptr;
        ZE_OR_THROW(zeEventPoolCreate, gpus::instance().context(), &description, 0, nullptr, &pool);
        owned_.add(zeEventPoolDestroy, pool);

        auto event = zeroed<ze_event_desc_t>(ZE_STRUCTURE_TYPE_EVENT_DESC);
        event.signal = ZE_EVENT_SCOPE_FLAG_HOST;
        for (; event.index < description.count; ++event.index) {
            ZE_OR_THROW(zeEventCreate, pool, &event, &events_.emplace_back());
            owned_.add(zeEventDestroy, events_.back());
        }
    }

    std::vector<ze_event_handle_t> events_;
    size_t in_use_ = 0;
    release_stack owned_;
};

/// "events" signals an event for each copy; "barrier" signals one for each list's copies.
class immediate_lists final : public link
{
public:
    immediate_lists(const point& first, bool event_per_copy) : event_per_copy_(event_per_copy)
    {
        for (const flow& route : first.flows) {
            engine chosen = engine_for(route);
            lists_.emplace_back(gpus::instance().context(), chosen.tile.device, chosen.group,
                                ZE_COMMAND_QUEUE_MODE_ASYNCHRONOUS);
        }
    }

    void run(std::span<const transfer> round) override
    {
        for (const transfer& one : round) {
            append(lists_[one.flow_index].next(), one, event_per_copy_ ? events_.next() : nullptr);
        }
        for (size_t index = 0; !event_per_copy_ && index < lists_.size(); ++index) {
            ZE_OR_THROW(zeCommandListAppendBarrier, lists_[index].next(), events_.next(), 0,
                        nullptr);
        }
        events_.wait_for_all();
        for (immediate_list& list : lists_) {
            list.retire();
        }
    }

private:
    const bool event_per_copy_;
    event_supply events_;
    std::deque<immediate_list> lists_;
};

/// "kernel" makes each flow's copies with one launch.
class kernel_launches final : public link
{
public:
    explicit kernel_launches(const point& first)
    {
        ze_context_handle_t context = gpus::instance().context();
        for (const flow& route : first.flows) {
            const gpus::tile& tile = engine_for(route).tile;
            const std::span<const uint8_t> code = spirv_of(ucxze::module_kind::copies);
            auto source = zeroed<ze_module_desc_t>(ZE_STRUCTURE_TYPE_MODULE_DESC);
            source.inputSize = code.size();
            source.pInputModule = code.data();
            source.pBuildFlags = ucxze::module_build_flags;
            ze_module_handle_t module = nullptr;
            ZE_OR_THROW(zeModuleCreate, context, tile.device, &source, &module, nullptr);
            owned_.add(zeModuleDestroy, module);
            auto name = zeroed<ze_kernel_desc_t>(ZE_STRUCTURE_TYPE_KERNEL_DESC);
            name.pKernelName = ucxze::copy_list::kernel_name;
            lane& made = lanes_.emplace_back(tile);
            ZE_OR_THROW(zeKernelCreate, module, &name, &made.kernel);
            owned_.add(zeKernelDestroy, made.kernel);
            ZE_OR_THROW(zeKernelSetGroupSize, made.kernel, ucxze::kernel_group_size, 1, 1);
        }
    }

    void run(std::span<const transfer> round) override
    {
        for (const transfer& one : round) {
            const ucxze::listed_copy copy{one.destination, one.source,
                                          one.destination - one.where.destination_offset,
                                          one.source - one.where.source_offset, one.where.size};
            for (lane& on = lanes_[one.flow_index]; !on.copies.add(copy);) {
                launch(on);
            }
        }
        for (lane& on : lanes_) {
            launch(on);
        }
        events_.wait_for_all();
        for (lane& on : lanes_) {
            on.list.retire();
            on.begin(0);
        }
    }

private:
    struct lane {
        explicit lane(const gpus::tile& tile)
            : list(gpus::instance().context(), tile.device, tile.compute_group,
                   ZE_COMMAND_QUEUE_MODE_ASYNCHRONOUS)
        {
            begin(0);
        }

        void begin(size_t next)
        {
            table = next;
            if (table == tables.size()) {
                tables.push_back(gpus::instance().allocate(UCS_MEMORY_TYPE_ZE_HOST, 0,
                                                           ucxze::copy_list::table_size));
            }
            copies.begin(static_cast<std::byte*>(tables[table]));
        }

        immediate_list list;
        ze_kernel_handle_t kernel = nullptr;
        ucxze::copy_list copies;
        std::vector<void*> tables;
        size_t table = 0;
    };

    void launch(lane& on)
    {
        const ucxze::kernel_launch work = on.copies.launch(on.kernel);
        for (uint32_t index = 0; index < work.buffers.size(); ++index) {
            ZE_OR_THROW(zeKernelSetArgumentValue, on.kernel, index, sizeof(void*),
                        work.buffers[index] != nullptr ? &work.buffers[index] : nullptr);
        }
        const ze_group_count_t groups{work.groups, 1, 1};
        ZE_OR_THROW(zeCommandListAppendLaunchKernel, on.list.next(), on.kernel, &groups,
                    events_.next(), 0, nullptr);
        on.begin(on.table + 1);
    }

    event_supply events_;
    release_stack owned_;
    std::deque<lane> lanes_;
};

} // namespace

std::unique_ptr<link> raw_link(const link_setup& setup)
{
    const std::string& style = setup.first.interface;
    if (style == "blocking" || style == "list") {
        return std::make_unique<regular_lists>(setup.first, style == "blocking");
    }
    if (style == "events" || style == "barrier") {
        return std::make_unique<immediate_lists>(setup.first, style == "events");
    }
    if (style == "kernel") {
        return std::make_unique<kernel_launches>(setup.first);
    }
    throw std::invalid_argument("unknown interface '" + style + "'");
}

} // namespace bench
