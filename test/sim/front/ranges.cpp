#include "ranges.h"

#include "back_end.h"

namespace zesim
{

uintptr_t range_allocator::take(size_t size, size_t alignment)
{
    if (const uintptr_t address = take_at(last_given_, size, alignment)) {
        return address;
    }
    // The tightest hole may be too small once aligned; the second kind never is.
    for (const size_t needed : {size, size + alignment}) {
        const auto fit = by_size_.lower_bound({needed, 0});
        if (fit == by_size_.end()) {
            break;
        }
        if (const uintptr_t address = take_at(fit->second, size, alignment)) {
            return address;
        }
    }
    return 0;
}

void range_allocator::give_back(uintptr_t address, size_t size)
{
    last_given_ = address;
    if (holes_.contains(address + size)) {
        size += remove(address + size);
    }
    if (const auto* before = find_range(holes_, address - 1)) {
        address = before->first;
        size += remove(address);
    }
    add(address, size);
}

uintptr_t range_allocator::take_at(uintptr_t address, size_t size, size_t alignment)
{
    address = round_up(address, alignment);
    const auto* found = find_range(holes_, address);
    if (found == nullptr || found->first + found->second.size - address < size) {
        return 0;
    }
    const uintptr_t first = found->first;
    const uintptr_t end = first + remove(first);
    add(first, address - first);
    add(address + size, end - address - size);
    return address;
}

void range_allocator::add(uintptr_t address, size_t size)
{
    if (size != 0) {
        holes_.emplace(address, hole{size});
        by_size_.emplace(size, address);
    }
}

size_t range_allocator::remove(uintptr_t address)
{
    const size_t size = holes_.extract(address).mapped().size;
    by_size_.erase({size, address});
    return size;
}

} // namespace zesim
