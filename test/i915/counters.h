// What the i915 stub has seen, for programs that may be running under it.
#pragma once

#include <dlfcn.h>

#include <atomic>
#include <cstdint>

namespace i915_stub
{

struct counters {
    /// Compute kernels that signalled their completion without having run.
    std::atomic<uint64_t> skipped_kernels;
    /// Accesses to unbound GPU addresses, and commands that the stub cannot run.
    std::atomic<uint64_t> gpu_faults;
    /// Batches handed to the kernel driver.
    std::atomic<uint64_t> submissions;
};

/// This process's counters, or null if the stub is not preloaded.
inline const counters* find_counters()
{
    return static_cast<const counters*>(dlsym(RTLD_DEFAULT, "i915_stub_counters"));
}

} // namespace i915_stub
