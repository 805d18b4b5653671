// What the two modules of reductions share: a macro for each family of types, which defines the
// kernel reduce_NAME.
#ifndef UCXZE_REDUCE_CL
#define UCXZE_REDUCE_CL

#include "interface.h"

// Combines the inputs from first to last. Input n lies at `others + n * pitch`, but for the one at
// `own`. The result may take the place of any of them.
#define REDUCTION(name, type, extent)                                                              \
    kernel void reduce_##name(global uchar* result, global const uchar* own,                       \
                              global const uchar* others, ulong pitch, ulong inputs,               \
                              ulong own_position, ulong count, ulong op)                           \
    {                                                                                              \
        const ulong first = get_group_id(0) * (ulong)group_share;                                  \
        const ulong end = count - first < group_share ? count : first + group_share;               \
        for (ulong index = first + get_local_id(0); index < end; index += get_local_size(0)) {     \
            const ulong offset = index * (extent);                                                 \
            type so_far = load_##name((own_position == 0 ? own : others) + offset);                \
            for (ulong input = 1; input < inputs; ++input) {                                       \
                global const uchar* const next =                                                   \
                    input == own_position ? own : others + input * pitch;                          \
                so_far = combine_##name(so_far, load_##name(next + offset), op);                   \
            }                                                                                      \
            store_##name(result + offset, so_far);                                                 \
        }                                                                                          \
    }

#define SCALAR_ACCESS(name, type)                                                                  \
    static inline type load_##name(global const uchar* from) { return LOAD(type, from); }          \
    static inline void store_##name(global uchar* to, type value) { STORE(type, to, value); }

// Member by member, so that padding is neither read nor written.
#define PAIR_ACCESS(name, first_type, second_type)                                                 \
    struct name##_pair {                                                                           \
        first_type first;                                                                          \
        second_type second;                                                                        \
    };                                                                                             \
    static inline struct name##_pair load_##name(global const uchar* from)                         \
    {                                                                                              \
        const struct name##_pair value = {                                                         \
            LOAD(first_type, from), LOAD(second_type, from + sizeof(struct name##_pair) / 2)};     \
        return value;                                                                              \
    }                                                                                              \
    static inline void store_##name(global uchar* to, struct name##_pair value)                    \
    {                                                                                              \
        STORE(first_type, to, value.first);                                                        \
        STORE(second_type, to + sizeof(struct name##_pair) / 2, value.second);                     \
    }

// `wide` is unsigned and at least an int, so that sums and products wrap.
#define INTEGER(name, type, wide)                                                                  \
    SCALAR_ACCESS(name, type)                                                                      \
    static inline type combine_##name(wide a, wide b, ulong op)                                    \
    {                                                                                              \
        const wide sign = (wide)1 << (8 * sizeof(type) - 1);                                       \
        return op == op_max           ? (a > b ? a : b)                                            \
               : op == op_min         ? (a < b ? a : b)                                            \
               : op == op_signed_max  ? ((a ^ sign) > (b ^ sign) ? a : b)                          \
               : op == op_signed_min  ? ((a ^ sign) < (b ^ sign) ? a : b)                          \
               : op == op_sum         ? a + b                                                      \
               : op == op_product     ? a * b                                                      \
               : op == op_logical_and ? (wide)(a != 0 && b != 0)                                   \
               : op == op_logical_or  ? (wide)(a != 0 || b != 0)                                   \
               : op == op_logical_xor ? (wide)((a != 0) != (b != 0))                               \
               : op == op_and         ? a & b                                                      \
               : op == op_or          ? a | b                                                      \
                                      : a ^ b;                                                     \
    }                                                                                              \
    REDUCTION(name, type, sizeof(type))

#define REAL(name, type)                                                                           \
    SCALAR_ACCESS(name, type)                                                                      \
    static inline type combine_##name(type a, type b, ulong op)                                    \
    {                                                                                              \
        return op == op_max   ? (a > b ? a : b)                                                    \
               : op == op_min ? (a < b ? a : b)                                                    \
               : op == op_sum ? a + b                                                              \
                              : a * b;                                                             \
    }                                                                                              \
    REDUCTION(name, type, sizeof(type))

#define COMPLEX(name, type)                                                                        \
    PAIR_ACCESS(name, type, type)                                                                  \
    static inline struct name##_pair combine_##name(struct name##_pair a, struct name##_pair b,    \
                                                    ulong op)                                      \
    {                                                                                              \
        const struct name##_pair sum = {a.first + b.first, a.second + b.second};                   \
        const struct name##_pair product = {a.first * b.first - a.second * b.second,               \
                                            a.first * b.second + a.second * b.first};              \
        return op == op_sum ? sum : product;                                                       \
    }                                                                                              \
    REDUCTION(name, struct name##_pair, sizeof(struct name##_pair))

#define LOCATED(name, value_type, index_type)                                                      \
    PAIR_ACCESS(name, value_type, index_type)                                                      \
    static inline struct name##_pair combine_##name(struct name##_pair a, struct name##_pair b,    \
                                                    ulong op)                                      \
    {                                                                                              \
        if (op == op_max ? b.first > a.first : b.first < a.first) {                                \
            return b;                                                                              \
        }                                                                                          \
        a.second = a.first == b.first && b.second < a.second ? b.second : a.second;                \
        return a;                                                                                  \
    }                                                                                              \
    REDUCTION(name, struct name##_pair, sizeof(struct name##_pair))

#ifdef __OPENCL_C_VERSION__
// A fused multiply and add would round differently from the host.
#pragma OPENCL FP_CONTRACT OFF
#endif

#endif
