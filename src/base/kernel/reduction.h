// A reduction of arrays in a device's memory, and the arguments of its launch. It makes no driver
// call.
#pragma once

#include "base/engine/command.h"
#include "base/kernel/opencl/interface.h"
#include "base/kernel/spirv.h"

namespace ucxze
{

// Each has a kernel. Those with two names are a value and its index.
enum class element_type : uint8_t {
    int8,
    int16,
    int32,
    int64,
    float32,
    complex32,
    short_int,
    int_int,
    long_int,
    float_int,
    float_float,
    float64,
    complex64,
    double_int,
    double_double,
};
constexpr size_t element_type_count = 15;

struct element_facts {
    const char* kernel_name;
    module_kind module;
    size_t extent;
    size_t alignment;
    size_t true_extent; // without the padding at its end
};
const element_facts& facts_of(element_type type);

// Combines `inputs` arrays from first to last, so equal inputs always give equal bits.
struct reduction {
    element_type type;
    kernels::operation op;
    size_t count;
    std::byte* result; // may be one of the inputs, but may not overlap one otherwise
    // Input n lies at `others + n * pitch`, but for the one at `own`.
    const std::byte* own;
    const std::byte* others;
    size_t pitch;
    size_t inputs;
    size_t own_position;

    const std::byte* input(size_t position) const
    {
        return position == own_position ? own : others + position * pitch;
    }
    size_t bytes() const
    {
        return (count - 1) * facts_of(type).extent + facts_of(type).true_extent;
    }
    bool is_in_place() const;
};

class reduction_arguments
{
public:
    explicit reduction_arguments(const reduction& work);

    // Points into this object.
    kernel_launch launch(ze_kernel_handle_t kernel) const
    {
        return {kernel, buffers_, values_, groups_};
    }

private:
    const std::array<const void*, 3> buffers_;
    const std::array<uint64_t, 5> values_;
    const uint32_t groups_;
};

} // namespace ucxze
