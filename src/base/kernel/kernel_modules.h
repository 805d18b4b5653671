// Our modules on each device, built on first need and trusted only after a probe. Any thread may
// call.
#pragma once

#include "base/engine/probe_copy.h"
#include "base/engine/probe_result.h"
#include "base/kernel/spirv.h"

namespace ucxze
{

class kernel_modules
{
public:
    kernel_modules(const node& gpus, const probe_resources& shared);

    // Never waits: has a service thread build and probe it. Null until that has passed.
    ze_module_handle_t ask(const device& gpu, module_kind kind);
    // The same, but it may yet pass.
    bool is_possible(const device& gpu, module_kind kind);

    // Builds and probes it here, and so is for tools. Returns why it is unusable, or nothing.
    std::string find_fault(const device& gpu, module_kind kind);

private:
    struct entry : probe_result {
        module_owner module; // set by the probe
    };

    entry& entry_of(const device& gpu, module_kind kind)
    {
        return entries_[gpu.index * module_kind_count + static_cast<size_t>(kind)];
    }
    const char* why_not_allowed(const device& gpu) const;
    void decide(const device& gpu, module_kind kind);

    const probe_resources shared_;
    std::vector<entry> entries_;
};

} // namespace ucxze
