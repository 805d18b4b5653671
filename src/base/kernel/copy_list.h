// The arguments of one launch of the kernel that makes many copies. It makes no driver call.
#pragma once

#include "base/engine/command.h"
#include "base/kernel/opencl/interface.h"

#include <algorithm>

namespace ucxze
{

// A copy, and the start of the allocation that each of its buffers lies in.
struct listed_copy {
    std::byte* to;
    const std::byte* from;
    const std::byte* to_allocation;
    const std::byte* from_allocation;
    size_t width;
    size_t rows = 1;
    uint32_t to_pitch = 0;
    uint32_t from_pitch = 0;
};

class copy_list
{
public:
    static constexpr const char* kernel_name = "copy_list";
    static constexpr size_t table_size = 64 << 10;

    // Whether an empty list has room for it.
    static bool can_take(size_t width, size_t rows) { return entries_for(width, rows) <= capacity; }

    // Empties the list. `table` is pinned memory, which must last until the launch has ended.
    void begin(std::byte* table);
    // False, with nothing added, if there is no room.
    bool add(const listed_copy& copy);
    // Points into this list.
    kernel_launch launch(ze_kernel_handle_t kernel) const;

private:
    static constexpr size_t capacity = table_size / sizeof(kernels::list_entry);
    // A group's share, small enough that a few copies keep a whole device busy.
    static constexpr size_t entry_bytes = 32 << 10;
    static constexpr size_t entry_rows = 512;

    static size_t rows_in_entry(size_t width)
    {
        return std::clamp<size_t>(entry_bytes / width, 1, entry_rows);
    }
    static size_t entries_for(size_t width, size_t rows)
    {
        return rows == 1 ? (width + entry_bytes - 1) / entry_bytes
                         : (rows - 1) / rows_in_entry(width) + 1;
    }
    // The number of its argument, or list_buffers if all are taken.
    uint64_t find_or_add(const std::byte* allocation);

    kernels::list_entry* table_ = nullptr;
    uint32_t entries_ = 0;
    std::array<const void*, 1 + kernels::list_buffers> arguments_{}; // the table is the first
};

} // namespace ucxze
