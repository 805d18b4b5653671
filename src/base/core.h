// Everything that the hosts in a process share: one set of contexts, caches, pools and threads.
// Only hosts and tools know this class; each part is given the parts that it uses.
#pragma once

#include "base/device/driver_start.h"
#include "base/memory/host_buffers.h"
#include "base/transfer/copy_stream.h"

namespace ucxze
{

// Each member may use those above it, and says itself which threads may call it.
class core
{
public:
    // Ends its threads, and destroys it unless a hung engine may still use a part.
    struct closer {
        void operator()(core* closing) const;
    };
    using owner = std::unique_ptr<core, closer>;

    // One apart from the process's, for tools and tests. Hosts take a lazy_core.
    static owner open(const settings& values,
                      std::shared_ptr<counters> counted = std::make_shared<counters>());

    transfer_resources for_transfers();

    const settings config;
    const node gpus;
    const std::shared_ptr<counters> shared_stats;
    counters& stats;
    fd_budget fds;
    service_threads service;  // probes, pins and long waits for the driver
    service_threads releases; // frees, in order
    service_threads copy_threads;
    timer_thread timers;
    memtype_cache memory;
    dmabuf_exports exports;
    dmabuf_imports imports;
    local_mappings mappings;
    pins pinned;
    pool_manager pools;
    ring_pool rings;
    probes probed;
    kernel_modules modules;
    host_buffers buffers;
    copy_streams streams;

private:
    core(const settings& values, std::shared_ptr<counters> counted);
    ~core() = default;

    timer sweeps_;
};

// A host's reference to the process's core, which opens once the driver has started, and closes
// with the last reference. Any thread may call.
class lazy_core
{
public:
    // `on_open` is called before anyone gets the core through this reference.
    explicit lazy_core(std::function<void(core&)> on_open = {});
    lazy_core(const lazy_core&) = delete;
    lazy_core& operator=(const lazy_core&) = delete;
    ~lazy_core();

    // Never starts the driver. Null while this process can have no GPU memory.
    core* find()
    {
        if (!driver_start::has_happened()) {
            return nullptr;
        }
        core* const known = opened_.load(std::memory_order_acquire);
        return known != nullptr ? known : try_open();
    }
    // Starts the driver, and throws if there is no GPU.
    core& start();

private:
    struct hold;
    struct counters_hold;

    core* try_open();

    const std::function<void(core&)> on_open_;
    const std::unique_ptr<const counters_hold> counters_;
    probe_result opening_;
    std::unique_ptr<const hold> hold_;
    std::atomic<core*> opened_{nullptr};
};

} // namespace ucxze
