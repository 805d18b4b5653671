#include "base/kernel/kernel_modules.h"

#include "base/kernel/kernel_probes.h"
#include "base/util/log.h"

namespace ucxze
{
namespace
{

constexpr const char* lacks_fp64 = "the device has no fp64";

bool has_fp64(const device& gpu)
{
    ze_device_module_properties_t properties{};
    properties.stype = ZE_STRUCTURE_TYPE_DEVICE_MODULE_PROPERTIES;
    check(ZE_RETRY(zeDeviceGetModuleProperties, gpu.handle, &properties));
    return (properties.flags & ZE_DEVICE_MODULE_FLAG_FP64) != 0;
}

// Returns why the driver will never build it, or nothing.
std::string build(const device& gpu, module_kind kind, module_owner& built)
{
    if (kind == module_kind::fp64_reductions && !has_fp64(gpu)) {
        return lacks_fp64;
    }
    const std::span<const uint8_t> code = spirv_of(kind);
    const ze_module_desc_t description{ZE_STRUCTURE_TYPE_MODULE_DESC,
                                       nullptr,
                                       ZE_MODULE_FORMAT_IL_SPIRV,
                                       code.size(),
                                       code.data(),
                                       module_build_flags,
                                       nullptr};
    ze_module_handle_t handle = nullptr;
    const driver_result result = ZE_RETRY(zeModuleCreate, gpu.driver->context.get(), gpu.handle,
                                          &description, &handle, nullptr);
    if (result.status() == UCS_ERR_NO_MEMORY) {
        throw driver_error(result);
    }
    if (result.failed()) {
        return result.text() + "; is Intel's graphics compiler (libigc) installed?";
    }
    built = module_owner(handle);
    return "";
}

} // namespace

kernel_modules::kernel_modules(const node& gpus, const probe_resources& shared)
    : shared_(shared), entries_(gpus.devices().size() * module_kind_count)
{
}

const char* kernel_modules::why_not_allowed(const device& gpu) const
{
    if (shared_.config.kernels == 0) {
        return "UCX_ZE_KERNELS=n";
    }
    if (shared_.config.engine == engine_choice::copy) {
        return "UCX_ZE_ENGINE=copy";
    }
    return gpu.group(engine_kind::compute) ? nullptr : "the device has no compute engine";
}

bool kernel_modules::is_possible(const device& gpu, module_kind kind)
{
    const entry& known = entry_of(gpu, kind);
    return why_not_allowed(gpu) == nullptr && (!known.is_known() || known.has_passed());
}

ze_module_handle_t kernel_modules::ask(const device& gpu, module_kind kind)
{
    entry& known = entry_of(gpu, kind);
    const auto decision = [this, &gpu, kind] { decide(gpu, kind); };
    return is_possible(gpu, kind) && known.ask(shared_.service, decision) == true
               ? known.module.get()
               : nullptr;
}

std::string kernel_modules::find_fault(const device& gpu, module_kind kind)
{
    if (const char* const cause = why_not_allowed(gpu)) {
        return cause;
    }
    decide(gpu, kind);
    return entry_of(gpu, kind).cause();
}

void kernel_modules::decide(const device& gpu, module_kind kind)
{
    entry& known = entry_of(gpu, kind);
    const bool works = known.decide([&] {
        const std::string fault = known.module ? "" : build(gpu, kind, known.module);
        return fault.empty() ? probe_kernels(shared_, gpu, kind, known.module.get()) : fault;
    });
    ucs_debug("ucx-ze: the probe of the kernels for %s on %s %s%s", name_of(kind), gpu.name.c_str(),
              works ? "passed" : "failed: ", known.cause().c_str());
    if (!works && known.is_known() && known.cause() != lacks_fp64 && known.is_news()) {
        shared_.stats.fall_back(
            counter_id::fallback_kernel,
            format("ucx-ze: %s does %s without kernels, and so more slowly: %s (UCX_ZE_KERNELS=n "
                   "stops the attempt)",
                   gpu.label().c_str(), name_of(kind), known.cause().c_str()));
    }
}

} // namespace ucxze
