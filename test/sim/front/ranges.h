// Address ranges: finding the one that holds an address, and handing them out.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <set>

namespace zesim
{

/// In a map from first addresses to things with a `size`, the entry that holds `address`, or null.
template <typename Map>
auto* find_range(Map& ranges, uintptr_t address)
{
    const auto next = ranges.upper_bound(address);
    auto* found = next == ranges.begin() ? nullptr : &*std::prev(next);
    return found != nullptr && address - found->first < found->second.size ? found : nullptr;
}

/// Prefers the address that was given back last, and otherwise the tightest fit.
class range_allocator
{
public:
    range_allocator(uintptr_t first, size_t size) { add(first, size); }

    /// 0 if there is no room.
    uintptr_t take(size_t size, size_t alignment);
    void give_back(uintptr_t address, size_t size);

private:
    struct hole {
        size_t size;
    };

    uintptr_t take_at(uintptr_t address, size_t size, size_t alignment);
    void add(uintptr_t address, size_t size);
    size_t remove(uintptr_t address);

    std::map<uintptr_t, hole> holes_;
    std::set<std::pair<size_t, uintptr_t>> by_size_;
    uintptr_t last_given_ = 0;
};

} // namespace zesim
