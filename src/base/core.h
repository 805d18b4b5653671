// Everything that the hosts in a process share: one set of contexts, caches, pools and threads.
// Only hosts and tools know this class; each part is given the parts that it uses.
#pragma once

#include "base/transfer/mover.h"
#include "base/util/async_timer.h"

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

    // One apart from the process's, for tools and tests. Hosts take a core_ref.
    static owner open(const settings& values);

    transfer_resources for_transfers();

    const settings config;
    // Unlike a pid, unique across containers and over time.
    const uint64_t process_id;
    const node gpus;
    counters stats;
    fd_budget fds;
    service_threads service;  // probes, pins and long waits for the driver
    service_threads releases; // frees, in order
    service_threads copy_threads;
    memtype_cache memory;
    dmabuf_exports exports;
    dmabuf_imports imports;
    local_mappings mappings;
    pins pinned;
    pool_manager pools;
    ring_pool rings;
    probes probed;

private:
    explicit core(const settings& values);
    ~core() = default;

    async_timer sweeps_;
};

// A reference to the process's core, which the first opens and the last closes. Any thread may make
// or drop one.
class core_ref
{
public:
    core_ref();
    core_ref(const core_ref&) = delete;
    core_ref& operator=(const core_ref&) = delete;
    ~core_ref();

    core& operator*() const { return core_; }
    core* operator->() const { return &core_; }

private:
    struct hold;

    const std::unique_ptr<const hold> hold_;
    core& core_;
};

} // namespace ucxze
