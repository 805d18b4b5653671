#include "base/kernel/copy_list.h"

namespace ucxze
{

void copy_list::begin(std::byte* table)
{
    table_ = reinterpret_cast<kernels::list_entry*>(table);
    entries_ = 0;
    arguments_ = {table};
}

uint64_t copy_list::find_or_add(const std::byte* allocation)
{
    uint64_t number = 0;
    for (; number < kernels::list_buffers; ++number) {
        if (const void*& argument = arguments_[1 + number];
            argument == allocation || argument == nullptr) {
            argument = allocation;
            break;
        }
    }
    return number;
}

bool copy_list::add(const listed_copy& copy)
{
    if (entries_ + entries_for(copy.width, copy.rows) > capacity) {
        return false;
    }
    const void* const last_argument = arguments_.back();
    const uint64_t to_buffer = find_or_add(copy.to_allocation);
    const uint64_t from_buffer = find_or_add(copy.from_allocation);
    if (std::max(to_buffer, from_buffer) == kernels::list_buffers) {
        // Its owner may free an allocation as soon as the copy has ended, in another launch.
        arguments_.back() = last_argument;
        return false;
    }
    const uint64_t to = to_buffer << kernels::buffer_shift | (copy.to - copy.to_allocation);
    const uint64_t from = from_buffer << kernels::buffer_shift | (copy.from - copy.from_allocation);
    if (copy.rows == 1) {
        for (size_t done = 0; done < copy.width; done += entry_bytes) {
            const auto bytes = static_cast<uint32_t>(std::min(entry_bytes, copy.width - done));
            table_[entries_++] = {to + done, from + done, bytes, 1, 0, 0};
        }
        return true;
    }
    const size_t step = rows_in_entry(copy.width);
    for (size_t row = 0; row < copy.rows; row += step) {
        table_[entries_++] = {to + row * copy.to_pitch,
                              from + row * copy.from_pitch,
                              static_cast<uint32_t>(copy.width),
                              static_cast<uint32_t>(std::min(step, copy.rows - row)),
                              copy.to_pitch,
                              copy.from_pitch};
    }
    return true;
}

kernel_launch copy_list::launch(ze_kernel_handle_t kernel) const
{
    return {kernel, arguments_, {}, entries_};
}

} // namespace ucxze
