#include "base/kernel/reduction.h"

namespace ucxze
{

const element_facts& facts_of(element_type type)
{
    constexpr module_kind any = module_kind::reductions;
    constexpr module_kind fp64 = module_kind::fp64_reductions;
    static constexpr element_facts all[] = {{"reduce_int8", any, 1, 1, 1},
                                            {"reduce_int16", any, 2, 2, 2},
                                            {"reduce_int32", any, 4, 4, 4},
                                            {"reduce_int64", any, 8, 8, 8},
                                            {"reduce_float", any, 4, 4, 4},
                                            {"reduce_complex_float", any, 8, 4, 8},
                                            {"reduce_short_int", any, 8, 4, 8},
                                            {"reduce_int_int", any, 8, 4, 8},
                                            {"reduce_long_int", any, 16, 8, 12},
                                            {"reduce_float_int", any, 8, 4, 8},
                                            {"reduce_float_float", any, 8, 4, 8},
                                            {"reduce_double", fp64, 8, 8, 8},
                                            {"reduce_complex_double", fp64, 16, 8, 16},
                                            {"reduce_double_int", fp64, 16, 8, 12},
                                            {"reduce_double_double", fp64, 16, 8, 16}};
    static_assert(std::size(all) == element_type_count);
    return all[static_cast<size_t>(type)];
}

bool reduction::is_in_place() const
{
    for (size_t position = 0; position < inputs; ++position) {
        if (input(position) == result) {
            return true;
        }
    }
    return false;
}

reduction_arguments::reduction_arguments(const reduction& work)
    : buffers_{work.result, work.own, work.others}, values_{work.pitch, work.inputs,
                                                            work.own_position, work.count, work.op},
      groups_((work.count + kernels::group_share - 1) / kernels::group_share)
{
}

} // namespace ucxze
