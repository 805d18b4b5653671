// The allocations that slots are cut from, and the checking of their bytes.
#pragma once

#include "contrib/benchmark/programs/gpu_memory.h"
#include "contrib/benchmark/programs/point.h"

#include <map>
#include <span>
#include <tuple>

namespace bench
{

struct arena {
    std::byte* base = nullptr;
    size_t size = 0;
    memory_kind kind = memory_kind::heap;
};

enum class role { source, destination };

/// Arenas last as long as the process, so that no contender meets a reused address.
class arenas
{
public:
    /// `stack` is where arenas of that kind are cut from.
    arenas(gpu_memory& gpu, std::span<std::byte> stack) : gpu_(gpu), stack_(stack) {}

    /// Called for every point before any runs, so that each arena is made once.
    void reserve(place where, role use, size_t size);
    /// A source holds a pattern in which no two words are equal.
    const arena& at(place where, role use);

    /// Overwrites the first `size` bytes of a destination.
    void poison(const arena& destination, size_t size);
    /// Whether the slot holds its source's pattern, and the gap after it is still poisoned.
    bool arrived(const arena& destination, const slot& copy);

    /// At least `count` small device allocations that hold nothing.
    std::span<void* const> idle_allocations(size_t count);

private:
    std::byte* allocate(place where, size_t size);
    std::byte* staging();
    template <typename fill_type>
    void write(const arena& target, size_t size, fill_type fill);
    const std::byte* read(const arena& source, size_t offset, size_t size);

    gpu_memory& gpu_;
    std::span<std::byte> stack_;
    std::map<std::tuple<memory_kind, unsigned, role>, arena> arenas_;
    std::vector<std::vector<std::byte>> heap_;
    std::vector<void*> idle_;
    std::byte* staging_ = nullptr;
};

} // namespace bench
