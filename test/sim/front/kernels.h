// Modules and kernels. A module is checked and its names are read; what runs is a build of the
// same source, from test/kernels.
#pragma once

#include "back_end.h"

namespace zesim
{

struct module : object<module, ze_module_handle_t>, in_context {
    module(ze_context_handle_t owner, device& place) :in_context(owner), place(place) {}

    device& place;
    std::vector<std::string> kernel_names;
    use_count kernels;
};

struct kernel : object<kernel, ze_kernel_handle_t> {
    kernel(module& owner, const kernels_on_cpu::kernel_facts& facts);
    ~kernel() { --owner.kernels; }

    /// With the arguments that it has now.
    std::shared_ptr<const launch> prepare(const ze_group_count_t& groups);

    module& owner;
    launch next;
    std::vector<bool> is_set;
    use_count users;
};

void get_module_properties(ze_device_handle_t, ze_device_module_properties_t*);

} // namespace zesim
