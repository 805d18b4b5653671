// One user's kernels on one device, and whether they may be launched now. A kernel holds its
// arguments, so users share none. Its owner's lock covers it.
#pragma once

#include "base/kernel/kernel_modules.h"

namespace ucxze
{

class device_kernels
{
public:
    device_kernels(const device& gpu, const engine_resources& shared, kernel_modules& modules)
        : gpu_(gpu), shared_(shared), modules_(modules)
    {
    }
    device_kernels(const device_kernels&) = delete;
    device_kernels& operator=(const device_kernels&) = delete;
    ~device_kernels();

    // Never waits or throws. Null until its module has passed. `name` is a constant.
    ze_kernel_handle_t find(module_kind kind, const char* name);

    // False while the application keeps the compute engine busy, which a launch would wait for, and
    // for a while after a failure. `call` is as for a `ring`.
    bool may_launch(uint64_t call);
    void note_launch(driver_result result);

private:
    const device& gpu_;
    const engine_resources shared_;
    kernel_modules& modules_;
    std::vector<std::pair<const char*, kernel_owner>> made_;
    std::unique_ptr<ring> ring_;
    back_off busy_;
    back_off failures_;
};

} // namespace ucxze
