#include "base/util/config.h"

#include "base/util/config_parser.h"
#include "base/util/error.h"

#include <sched.h>
#include <sys/resource.h>
#include <ucs/sys/string.h>

#include <algorithm>

namespace ucxze
{
namespace
{

// One thread is no faster than the caller, and a process bound to few cores has none to spare.
unsigned long spare_cores()
{
    constexpr int most = 4;
    cpu_set_t allowed;
    const int spare =
        sched_getaffinity(0, sizeof(allowed), &allowed) == 0 ? CPU_COUNT(&allowed) - 1 : 0;
    return spare < 2 ? 0 : std::min(spare, most);
}

unsigned long quarter_of_file_limit()
{
    rlimit limit{};
    getrlimit(RLIMIT_NOFILE, &limit);
    return limit.rlim_cur / 4;
}

} // namespace

ucs_config_global_list_entry_t& settings::table()
{
    namespace types = setting_types;
    static constexpr const char* engines[] = {"auto", "copy", "compute", nullptr};
    static ucs_config_global_list_entry_t entry = make_setting_table(
        "Level Zero transports", "ZE_", sizeof(settings),
        {
            {"ENGINE", "auto",
             "Which engine copies. auto: the compute engine within a device's own memory, a copy\n"
             "engine otherwise. copy: a copy engine wherever the device has one. compute: always\n"
             "the compute engine.",
             offsetof(settings, engine), types::one_of(engines, "auto, copy or compute")},
            {"RING_CHECK", "y",
             "Before using a copy engine, make sure that none of the application's work waits on\n"
             "it. n is faster, and deadlocks a program that queues a wait there and ends it only\n"
             "after a transfer.",
             offsetof(settings, ring_check), types::yes_no},
            {"KERNELS", "y",
             "Make batches of small copies, strided copies and reductions with kernels, once a\n"
             "probe with known data has passed, and while the compute engine is free.",
             offsetof(settings, kernels), types::yes_no},
            {"CPU_MAP", "auto",
             "Copy small buffers with the CPU, through a mapping of device memory. auto: on Data\n"
             "Center GPU Max cards with a full BAR. y: on any device. Either way, only after a\n"
             "probe with known data has passed.",
             offsetof(settings, cpu_map), types::yes_no_auto},
            {"CPU_MAP_MAX_WRITE", "4K", "The largest copy that the CPU writes to device memory.",
             offsetof(settings, cpu_map_max_write), types::size},
            {"CPU_MAP_MAX_READ", "256", "The largest copy that the CPU reads from device memory.",
             offsetof(settings, cpu_map_max_read), types::size},
            {"POOL", "y", "Keep staging buffers for reuse. n: ask the driver for each one.",
             offsetof(settings, pool), types::yes_no},
            {"POOL_MAX_SIZE", "64M", "The most memory that the pools of a process keep.",
             offsetof(settings, pool_max_size), types::size_limit},
            {"HOST_BUFFERS_MAX_SIZE", "512M",
             "The most host memory that is kept, pinned, between the MPI calls that stage their\n"
             "buffers in it.",
             offsetof(settings, host_buffers_max_size), types::size_limit},
            {"PIN", "y",
             "Pin registered host memory when a GPU first copies it. n: stage it instead.",
             offsetof(settings, pin), types::yes_no},
            {"THREADS", "auto",
             "Threads that stage large pageable buffers, started on first use. 0: the thread that\n"
             "calls progress does it. auto: up to 4 if the process may run on 3 cores or more.",
             offsetof(settings, copy_threads), types::count_or_auto},
            {"MAX_FDS", "auto",
             "The most file descriptors for connections and exports. auto: a quarter of the\n"
             "process's limit.",
             offsetof(settings, max_fds), types::limit_or_auto},
            {"TIMEOUT", "10s",
             "A copy that takes longer is reported, and closing an interface stops waiting for it.",
             offsetof(settings, timeout), types::duration},
            {"LAT", "auto", "Estimated time from submitting a small copy to seeing it done.",
             offsetof(settings, latency), types::time_or_auto},
            {"OVERHEAD", "auto", "Estimated host time for one of many small copies.",
             offsetof(settings, overhead), types::time_or_auto},
            {"HOST_BW", "auto", "Estimated bandwidth between pinned host memory and a device.",
             offsetof(settings, host_bandwidth), types::bandwidth},
            {"LOCAL_BW", "auto", "Estimated bandwidth within one device.",
             offsetof(settings, local_bandwidth), types::bandwidth},
            {"PEER_BW", "auto", "Estimated bandwidth between two cards.",
             offsetof(settings, peer_bandwidth), types::bandwidth},
            {"STATS", "n", "At close, print operations by route, cache events and fallbacks.",
             offsetof(settings, stats), types::yes_no},
            {"LEAKS_DEBUG", "n",
             "At close, print how many driver objects, mappings and fds were made and released.",
             offsetof(settings, leaks_debug), types::yes_no},
        });
    return entry;
}

settings settings::read()
{
    settings values{};
    const ucs_status_t status =
        ucs_config_parser_fill_opts(&values, &table(), UCS_DEFAULT_ENV_PREFIX, 0);
    if (status != UCS_OK) {
        throw error(status, "the UCX_ZE_ settings could not be read");
    }
    if (values.copy_threads == UCS_ULUNITS_AUTO) {
        values.copy_threads = spare_cores();
    }
    if (values.max_fds == UCS_ULUNITS_AUTO) {
        values.max_fds = quarter_of_file_limit();
    }
    return values;
}

} // namespace ucxze
