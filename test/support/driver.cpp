#include "test/support/driver.h"

#include "base/device/extensions.h"
#include "test/stub/counters.h"
#include "test/support/gpu.h"
#include "test/support/process.h"

#include <mutex>

namespace ucxze::test
{
namespace
{

using stub_counter = std::atomic<uint64_t> gpu_stub::counters::*;

std::atomic<uint64_t> pardoned_kernels;

uint64_t stub_count(stub_counter counter)
{
    const auto* stub = gpu_stub::find_counters();
    return stub != nullptr ? (stub->*counter).load() : 0;
}

bool stub_counter_grew(stub_counter counter, std::atomic<uint64_t>& seen)
{
    const uint64_t now = stub_count(counter);
    return seen.exchange(now) != now;
}

} // namespace

zesim::control* simulator()
{
    devices();
    return zesim::find_control();
}

bool bytes_were_moved()
{
    return !stub_counter_grew(&gpu_stub::counters::skipped_kernels, pardoned_kernels);
}

bool compute_moves_bytes()
{
    const auto* stub = gpu_stub::find_counters();
    return stub == nullptr || stub->runs_builtin_kernels;
}

bool is_old_driver()
{
    ze_driver_properties_t properties{};
    properties.stype = ZE_STRUCTURE_TYPE_DRIVER_PROPERTIES;
    CHECKED(zeDriverGetProperties(devices().front().driver, &properties));
    return properties.driverVersion < 0x01030000 + 27000;
}

bool may_compress()
{
    if (simulator() != nullptr) {
        return simulator()->get_modes().compressed;
    }
    constexpr unsigned xe2 = 20;
    ip_version_properties ip;
    ze_device_properties_t properties{};
    properties.stype = ZE_STRUCTURE_TYPE_DEVICE_PROPERTIES;
    properties.pNext = &ip;
    CHECKED(zeDeviceGetProperties(devices().front().handle, &properties));
    return ip.architecture() >= xe2;
}

bool queues_can_wait()
{
    return compute_moves_bytes() && !variable("ZE_ENABLE_ALT_DRIVERS").ends_with("libze_cuda.so");
}

std::vector<std::string> take_driver_faults()
{
    std::vector<std::string> faults;
    if (zesim::control* control = zesim::find_control()) {
        faults = control->take_violations();
        control->reset();
    }
    static std::atomic<uint64_t> gpu_faults;
    if (stub_counter_grew(&gpu_stub::counters::gpu_faults, gpu_faults)) {
        faults.emplace_back("the GPU touched memory that is not mapped");
    }
    if (!bytes_were_moved()) {
        faults.emplace_back("the stub skipped a kernel that the test relied on");
    }
    if (take_misplaced_lists() > 0) {
        faults.emplace_back("a command list ran on a queue of another group");
    }
    return faults;
}

} // namespace ucxze::test

// Intel's driver answers this by a trial copy on the compute engine, whose bytes nobody reads.
ze_result_t zeDeviceCanAccessPeer(ze_device_handle_t device, ze_device_handle_t peer,
                                  ze_bool_t* value)
{
    using namespace ucxze::test;
    static std::mutex mutex;
    const std::lock_guard lock(mutex);
    const uint64_t before = stub_count(&gpu_stub::counters::skipped_kernels);
    const ze_result_t result = NEXT_DEFINITION(zeDeviceCanAccessPeer)(device, peer, value);
    pardoned_kernels += stub_count(&gpu_stub::counters::skipped_kernels) - before;
    return result;
}
