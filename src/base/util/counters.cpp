#include "base/util/counters.h"

#include "base/util/log.h"

#include <ucs/vfs/base/vfs_obj.h>
#include <unistd.h>

#include <algorithm>
#include <cinttypes>

namespace ucxze
{
namespace
{

constexpr const char* counter_names[] = {
    "batches",           "frees_noticed",     "pins",
    "exports",           "export_evictions",  "import_hits",
    "import_misses",     "import_evictions",  "relays",
    "ring_detours",      "kernel_launches",   "kernel_copies",
    "kernel_detours",    "kernel_reductions", "fallback_engine",
    "fallback_peer",     "fallback_ipc",      "fallback_pin",
    "fallback_staging",  "fallback_cpu_map",  "fallback_kernel",
    "fallback_detection"};
static_assert(std::size(counter_names) == static_cast<size_t>(counter_id::count));

template <typename Visit>
void for_each_route(Visit visit)
{
    for (size_t which = 0; which < transport_count; ++which) {
        for (size_t kind = 0; kind < route_kind_count; ++kind) {
            visit(static_cast<transport>(which), static_cast<route_kind>(kind));
        }
    }
}

void show(ucs_string_buffer_t* text, uint64_t value)
{
    ucs_string_buffer_appendf(text, "%" PRIu64 "\n", value);
}

} // namespace

const char* name_of(transport which)
{
    return which == transport::copy ? "ze_copy" : "ze_ipc";
}

const char* name_of(route_kind kind)
{
    constexpr const char* names[] = {"compute", "copy", "link", "mapped", "staged", "host"};
    return names[static_cast<size_t>(kind)];
}

std::string cpu_map_fallback(const std::string& memory, const std::string& cause)
{
    return "ucx-ze: small copies of " + memory + " stay on an engine: " + cause +
           "; UCX_ZE_CPU_MAP=n stops the attempt";
}

route_counts& counters::take_share(transport which)
{
    const std::lock_guard lock(mutex_);
    auto& shares = shares_[static_cast<size_t>(which)];
    const auto idle = std::ranges::find(shares, false, &route_counts::in_use_);
    route_counts& share = idle == shares.end() ? shares.emplace_back() : *idle;
    share.in_use_ = true;
    return share;
}

void counters::return_share(route_counts& share)
{
    const std::lock_guard lock(mutex_);
    share.in_use_ = false;
}

void counters::fall_back(counter_id what, const std::string& cause_and_remedy)
{
    constexpr size_t most_remembered = 1024;
    constexpr auto interval = std::chrono::seconds(1);
    constexpr auto burst = 64 * interval;
    count(what);
    {
        const std::lock_guard lock(mutex_);
        if (std::ranges::find(fallbacks_, cause_and_remedy) != fallbacks_.end()) {
            return;
        }
        const steady::time_point now = steady::now();
        steady::time_point& warned_until = warned_until_[static_cast<size_t>(what)];
        if (warned_until + interval > now + burst) {
            return;
        }
        warned_until = std::max(warned_until, now) + interval;
        fallbacks_.push_back(cause_and_remedy);
        if (fallbacks_.size() > most_remembered) {
            fallbacks_.pop_front();
        }
    }
    ucs_warn("%s", cause_and_remedy.c_str());
}

uint64_t counters::sum(transport which, route_kind kind, bool bytes) const
{
    const std::lock_guard lock(mutex_);
    uint64_t sum = 0;
    for (const route_counts& share : shares_[static_cast<size_t>(which)]) {
        const route_counts::total& total = share.totals_[static_cast<size_t>(kind)];
        sum += (bytes ? total.bytes : total.ops).load(std::memory_order_relaxed);
    }
    return sum;
}

void counters::count_tasks_with(std::function<size_t()> service_tasks)
{
    const std::lock_guard lock(tasks_mutex_);
    service_tasks_ = std::move(service_tasks);
}

void counters::publish()
{
    const auto show_route = [](void* self, ucs_string_buffer_t* text, void*, uint64_t file) {
        const uint64_t route = file / 2;
        show(text, static_cast<counters*>(self)->sum(
                       static_cast<transport>(route / route_kind_count),
                       static_cast<route_kind>(route % route_kind_count), file % 2 != 0));
    };
    const auto show_counter = [](void* self, ucs_string_buffer_t* text, void*, uint64_t index) {
        show(text, static_cast<counters*>(self)->values_[index]);
    };
    const auto show_tasks = [](void* self, ucs_string_buffer_t* text, void*, uint64_t) {
        counters& all = *static_cast<counters*>(self);
        const std::lock_guard lock(all.tasks_mutex_);
        show(text, all.service_tasks_ ? all.service_tasks_() : 0);
    };
    ucs_vfs_obj_add_dir(nullptr, this, "ze");
    ucs_vfs_obj_add_ro_file(this, show_tasks, nullptr, 0, "service_tasks");
    uint64_t file = 0;
    for_each_route([&](transport which, route_kind kind) {
        for (const char* leaf : {"ops", "bytes"}) {
            ucs_vfs_obj_add_ro_file(this, show_route, nullptr, file++, "%s/%s/%s", name_of(which),
                                    name_of(kind), leaf);
        }
    });
    for (size_t i = 0; i < values_.size(); ++i) {
        ucs_vfs_obj_add_ro_file(this, show_counter, nullptr, i, "events/%s", counter_names[i]);
    }
}

void counters::withdraw()
{
    ucs_vfs_obj_remove(this);
}

void counters::print(std::FILE* out) const
{
    for_each_route([&](transport which, route_kind kind) {
        if (const uint64_t ops = sum(which, kind, false); ops > 0) {
            std::fprintf(out, "ucx-ze[%d]: %-7s %-7s %" PRIu64 " operations, %" PRIu64 " bytes\n",
                         getpid(), name_of(which), name_of(kind), ops, sum(which, kind, true));
        }
    });
    for (size_t i = 0; i < values_.size(); ++i) {
        if (values_[i] > 0) {
            std::fprintf(out, "ucx-ze[%d]: %-16s %" PRIu64 "\n", getpid(), counter_names[i],
                         values_[i].load());
        }
    }
    const std::lock_guard lock(mutex_);
    for (const std::string& fallback : fallbacks_) {
        std::fprintf(out, "ucx-ze[%d]: fallback: %s\n", getpid(), fallback.c_str());
    }
}

} // namespace ucxze
