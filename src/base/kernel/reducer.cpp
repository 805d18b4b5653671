#include "base/kernel/reducer.h"

namespace ucxze
{

bool reducer::run(const reduction& work)
{
    static const auto& peer = *new std::string("this process");
    const element_facts& element = facts_of(work.type);
    ze_kernel_handle_t kernel = kernels_.find(element.module, element.kernel_name);
    if (kernel == nullptr || !kernels_.may_launch(++call_)) {
        return false;
    }
    const reduction_arguments arguments(work);
    command launch{.work = arguments.launch(kernel),
                   .engine = {&gpu_, engine_kind::compute, 0},
                   .pace = urgency::blocking,
                   .may_repeat = false,
                   .peer = &peer,
                   .operation_bytes = work.bytes(),
                   .result = {},
                   .first_failure = {}};
    stats_.count(counter_id::kernel_reductions);
    for (engines_.post(launch); engines_.take_finished() == nullptr;) {
        engines_.advance(urgency::blocking);
    }
    kernels_.note_launch(launch.result);
    if (work.is_in_place()) {
        check(launch.result);
    }
    return !launch.result.failed();
}

} // namespace ucxze
