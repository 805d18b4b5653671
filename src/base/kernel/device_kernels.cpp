#include "base/kernel/device_kernels.h"

#include "base/kernel/kernel_probes.h"
#include "base/util/log.h"

#include <algorithm>

namespace ucxze
{

device_kernels::~device_kernels()
{
    if (ring_) {
        shared_.rings.give_back(std::move(ring_));
    }
}

ze_kernel_handle_t device_kernels::find(module_kind kind, const char* name)
{
    const auto known = std::ranges::find(made_, name, [](const auto& each) { return each.first; });
    if (known != made_.end()) {
        return known->second.get();
    }
    ze_module_handle_t module = modules_.ask(gpu_, kind);
    if (module == nullptr || !failures_.is_due()) {
        return nullptr;
    }
    try {
        return made_.emplace_back(name, make_kernel(module, name)).second.get();
    } catch (const driver_error& failure) {
        note_launch(failure.result());
        return nullptr;
    }
}

bool device_kernels::may_launch(uint64_t call)
{
    if (!failures_.is_due() || !busy_.is_due()) {
        return false;
    }
    if (shared_.config.ring_check == 0 || shared_.config.engine == engine_choice::compute) {
        return true;
    }
    if (!ring_) {
        ring_ = shared_.rings.take({&gpu_, engine_kind::compute, 0});
    }
    // Each look at a busy engine costs the wait for a marker.
    constexpr unsigned most_doublings = 5;
    if (ring_->is_clear(call, true)) {
        busy_ = {};
        return true;
    }
    ucs_debug("ucx-ze: other work keeps the compute engine of %s busy, so no kernel is launched",
              gpu_.name.c_str());
    busy_.note_failure({}, most_doublings);
    return false;
}

void device_kernels::note_launch(driver_result result)
{
    if (!result.failed()) {
        failures_ = {};
        return;
    }
    failures_.note_failure();
    if (result.status() != UCS_ERR_NO_DEVICE) {
        shared_.stats.fall_back(counter_id::fallback_kernel,
                                format("ucx-ze: a kernel could not be launched on %s: %s "
                                       "(UCX_ZE_KERNELS=n stops the attempt)",
                                       gpu_.label().c_str(), result.text().c_str()));
    }
}

} // namespace ucxze
