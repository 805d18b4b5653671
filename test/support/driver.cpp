#include "test/support/driver.h"

#include "test/i915/counters.h"
#include "test/support/gpu.h"

#include <utility>

namespace ucxze::test
{
namespace
{

bool stub_counter_grew(std::atomic<uint64_t> i915_stub::counters::*counter, uint64_t& seen)
{
    const auto* stub = i915_stub::find_counters();
    const uint64_t now = stub != nullptr ? (stub->*counter).load() : 0;
    return std::exchange(seen, now) != now;
}

} // namespace

zesim::control* simulator()
{
    devices();
    return zesim::find_control();
}

bool bytes_were_moved()
{
    static uint64_t skipped = 0;
    return !stub_counter_grew(&i915_stub::counters::skipped_kernels, skipped);
}

std::vector<std::string> take_driver_faults()
{
    std::vector<std::string> faults;
    if (zesim::control* control = zesim::find_control()) {
        faults = control->take_violations();
        control->reset();
    }
    static uint64_t gpu_faults = 0;
    if (stub_counter_grew(&i915_stub::counters::gpu_faults, gpu_faults)) {
        faults.emplace_back("the GPU touched memory that is not mapped");
    }
    if (!bytes_were_moved()) {
        faults.emplace_back("the i915 stub skipped a kernel that the test relied on");
    }
    if (take_misplaced_lists() > 0) {
        faults.emplace_back("a command list ran on a queue of another group");
    }
    return faults;
}

} // namespace ucxze::test
