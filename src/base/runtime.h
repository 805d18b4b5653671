// Everything that the memory domains and interfaces of a process share.
#pragma once

#include "base/aliases.h"
#include "base/background.h"
#include "base/cpu_copy.h"
#include "base/pins.h"
#include "base/pool.h"
#include "base/probes.h"
#include "base/ring.h"

namespace ucxze
{

// Each member may use those above it.
class runtime : public std::enable_shared_from_this<runtime>
{
public:
    explicit runtime(const settings& values);

    const settings config;
    const node gpus;
    counters stats;
    fd_budget fds;
    memory_map memory;
    dmabufs buffers;
    aliases second_addresses;
    pins pinned;
    pool_manager pools;
    ring_pool rings;
    probes probed;
    copy_crew crew;

    // Ends the sweeps, for a runtime that a hung engine keeps alive after its last domain closed.
    void stop_background();

private:
    void request_sweep();

    std::atomic<bool> is_stopping_{false};
    std::optional<background_timer> sweeps_;
};

} // namespace ucxze
