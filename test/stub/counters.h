// What a stub has seen, for programs that may be running under one.
#pragma once

#include <dlfcn.h>

#include <atomic>
#include <cstdint>

namespace gpu_stub
{

struct counters {
    /// Compute kernels that signalled their completion without having run.
    std::atomic<uint64_t> skipped_kernels;
    /// Accesses to unbound GPU addresses, and commands that the stub cannot run.
    std::atomic<uint64_t> gpu_faults;
    /// Whether the driver's own copy and fill kernels move data.
    const bool runs_builtin_kernels;
};

/// This process's counters, or null if no stub is preloaded.
inline const counters* find_counters()
{
    return static_cast<const counters*>(dlsym(RTLD_DEFAULT, "gpu_stub_counters"));
}

} // namespace gpu_stub
