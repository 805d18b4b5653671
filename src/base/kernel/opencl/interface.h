// What the kernels and the code that launches them agree on. It is both OpenCL C and C++.
//
// Each kernel takes its buffers first, and then 64-bit values. It works with groups of any size.
#ifndef UCXZE_KERNEL_INTERFACE_H
#define UCXZE_KERNEL_INTERFACE_H

#ifdef __OPENCL_C_VERSION__
// Every access to memory goes through these, so that a build for a CPU can check it.
#define LOAD(type, address) (*(global const type*)(address))
#define STORE(type, address, value) (*(global type*)(address) = (value))
#endif

#ifdef __cplusplus
namespace ucxze::kernels
{
#endif

enum {
    list_buffers = 16,  // that one list of copies may name
    buffer_shift = 56,  // a place is its buffer's number in the top byte, and an offset below that
    group_share = 1024, // elements that one group reduces
};

// One group's work: `rows` stretches of `width` bytes, each a pitch after the one before.
struct list_entry {
    unsigned long to;
    unsigned long from;
    unsigned int width;
    unsigned int rows;
    unsigned int to_pitch;
    unsigned int from_pitch;
};

// On a pair, the first two also choose the lowest index among equal values. Integers count as
// unsigned, but for the next two.
enum operation {
    op_max,
    op_min,
    op_signed_max,
    op_signed_min,
    op_sum,
    op_product,
    op_logical_and,
    op_logical_or,
    op_logical_xor,
    op_and,
    op_or,
    op_xor,
};

#ifdef __cplusplus
} // namespace ucxze::kernels
#endif

#endif
