// A list of copies in one launch, contiguous or strided, at any alignment. Each group takes one
// entry.
#include "interface.h"

// Each item takes every n-th unit.
#define FOR_EACH_UNIT(count)                                                                       \
    for (uint unit = get_local_id(0); unit < (count); unit += get_local_size(0))

#define COPY_UNITS(type, to, from, count)                                                          \
    FOR_EACH_UNIT(count)                                                                           \
    {                                                                                              \
        STORE(type, (to) + unit * sizeof(type), LOAD(type, (from) + unit * sizeof(type)));         \
    }

// For a source that is not aligned as the target is. It reads no word that holds none of its bytes.
static inline void copy_shifted(global uchar* to, global const uchar* from, uint words)
{
    const uint lead = (size_t)from % 8;
    FOR_EACH_UNIT(words)
    {
        global const uchar* const word = from - lead + unit * sizeof(ulong);
        STORE(ulong, to + unit * sizeof(ulong),
              LOAD(ulong, word) >> 8 * lead | LOAD(ulong, word + 8) << (64 - 8 * lead));
    }
}

static inline void copy_stretch(global uchar* to, global const uchar* from, uint bytes)
{
    const uint to_boundary = -(size_t)to % 16;
    const uint head = to_boundary < bytes ? to_boundary : bytes;
    const uint body = (bytes - head) / 16 * 16;
    COPY_UNITS(uchar, to, from, head)
    if ((size_t)(from + head) % 16 == 0) {
        COPY_UNITS(uint4, to + head, from + head, body / 16)
    } else if ((size_t)(from + head) % 8 == 0) {
        COPY_UNITS(ulong, to + head, from + head, body / 8)
    } else {
        copy_shifted(to + head, from + head, body / 8);
    }
    COPY_UNITS(uchar, to + head + body, from + head + body, bytes - head - body)
}

#define COPY_ROWS(type)                                                                            \
    const uint in_row = entry.width / sizeof(type);                                                \
    FOR_EACH_UNIT(in_row * entry.rows)                                                             \
    {                                                                                              \
        const ulong row = unit / in_row;                                                           \
        const ulong column = unit % in_row * sizeof(type);                                         \
        STORE(type, to + row * entry.to_pitch + column,                                            \
              LOAD(type, from + row * entry.from_pitch + column));                                 \
    }

static inline void copy_rows(global uchar* to, global const uchar* from, struct list_entry entry)
{
    const size_t steps = (size_t)to | (size_t)from | entry.width | entry.to_pitch | entry.from_pitch;
    if (steps % 16 == 0) {
        COPY_ROWS(uint4)
    } else if (steps % 8 == 0) {
        COPY_ROWS(ulong)
    } else if (steps % 4 == 0) {
        COPY_ROWS(uint)
    } else {
        COPY_ROWS(uchar)
    }
}

// An array of the buffers would need private memory.
#define ONE_OF_2(n, a, b) ((n) & 1 ? (b) : (a))
#define ONE_OF_4(n, a, b, c, d) ((n) & 2 ? ONE_OF_2(n, c, d) : ONE_OF_2(n, a, b))
#define ONE_OF_8(n, a, b, c, d, e, f, g, h)                                                        \
    ((n) & 4 ? ONE_OF_4(n, e, f, g, h) : ONE_OF_4(n, a, b, c, d))
#define BUFFER(n)                                                                                  \
    ((n) & 8 ? ONE_OF_8(n, b8, b9, b10, b11, b12, b13, b14, b15)                                   \
             : ONE_OF_8(n, b0, b1, b2, b3, b4, b5, b6, b7))
#define ADDRESS(place) (BUFFER((place) >> buffer_shift) + (place) % (1UL << buffer_shift))

// Allocations are arguments, since only those are made resident.
kernel void copy_list(global const uchar* list, global uchar* b0, global uchar* b1,
                      global uchar* b2, global uchar* b3, global uchar* b4, global uchar* b5,
                      global uchar* b6, global uchar* b7, global uchar* b8, global uchar* b9,
                      global uchar* b10, global uchar* b11, global uchar* b12, global uchar* b13,
                      global uchar* b14, global uchar* b15)
{
    const struct list_entry entry =
        LOAD(struct list_entry, list + get_group_id(0) * sizeof(struct list_entry));
    if (entry.rows == 1) {
        copy_stretch(ADDRESS(entry.to), ADDRESS(entry.from), entry.width);
    } else {
        copy_rows(ADDRESS(entry.to), ADDRESS(entry.from), entry);
    }
}
