#include "contrib/benchmark/programs/arenas.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <stdexcept>
#include <utility>

namespace bench
{
namespace
{

constexpr size_t staging_size = size_t{4} << 20;
constexpr std::byte poison_byte{0xa5};

uint64_t pattern_word(size_t offset)
{
    return (offset / sizeof(uint64_t) + 1) * 0x9e3779b97f4a7c15;
}

/// `offset` is a whole number of words.
bool holds_pattern(const std::byte* bytes, size_t offset, size_t size)
{
    uint64_t difference = 0;
    size_t done = 0;
    for (uint64_t word = 0; done + sizeof word <= size; done += sizeof word) {
        std::memcpy(&word, bytes + done, sizeof word);
        difference |= word ^ pattern_word(offset + done);
    }
    uint64_t last = pattern_word(offset + done);
    return difference == 0 && std::memcmp(bytes + done, &last, size - done) == 0;
}

} // namespace

void arenas::reserve(place where, role use, size_t size)
{
    arena& reserved = arenas_[{where.kind, where.rank, use}];
    reserved.kind = where.kind;
    reserved.size = std::max(reserved.size, size);
}

const arena& arenas::at(place where, role use)
{
    arena& found = arenas_.at({where.kind, where.rank, use});
    if (found.base == nullptr) {
        found.base = allocate(where, found.size);
        if (use == role::source) {
            write(found, found.size, [](std::byte* bytes, size_t offset, size_t size) {
                for (size_t done = 0; done < size; done += sizeof(uint64_t)) {
                    uint64_t word = pattern_word(offset + done);
                    std::memcpy(bytes + done, &word, sizeof word);
                }
            });
        }
    }
    return found;
}

std::byte* arenas::allocate(place where, size_t size)
{
    switch (where.kind) {
    case memory_kind::heap:
        return heap_.emplace_back(size).data();
    case memory_kind::stack:
        if (size > stack_.size()) {
            throw std::length_error("the stack has no room for buffers of this size");
        }
        return std::exchange(stack_, stack_.subspan(size)).data();
    case memory_kind::pageable: {
        void* pages = mmap(nullptr, size, PROT_READ | PROT_WRITE,
                           MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
        if (pages == MAP_FAILED) {
            throw std::bad_alloc();
        }
        return static_cast<std::byte*>(pages);
    }
    case memory_kind::pinned:
        return static_cast<std::byte*>(gpu_.allocate_pinned(size));
    default:
        return static_cast<std::byte*>(gpu_.allocate_device(where.rank, size));
    }
}

std::byte* arenas::staging()
{
    if (staging_ == nullptr) {
        staging_ = static_cast<std::byte*>(gpu_.allocate_pinned(staging_size));
    }
    return staging_;
}

template <typename fill_type>
void arenas::write(const arena& target, size_t size, fill_type fill)
{
    if (target.kind != memory_kind::device) {
        return fill(target.base, 0, size);
    }
    for (size_t done = 0; done < size; done += staging_size) {
        size_t piece = std::min(staging_size, size - done);
        fill(staging(), done, piece);
        gpu_.copy(target.base + done, staging(), piece);
    }
}

const std::byte* arenas::read(const arena& source, size_t offset, size_t size)
{
    if (source.kind != memory_kind::device) {
        return source.base + offset;
    }
    gpu_.copy(staging(), source.base + offset, size);
    return staging();
}

void arenas::poison(const arena& destination, size_t size)
{
    write(destination, size, [](std::byte* bytes, size_t /*offset*/, size_t piece) {
        std::memset(bytes, int(poison_byte), piece);
    });
}

bool arenas::arrived(const arena& destination, const slot& copy)
{
    constexpr size_t most = staging_size - gap_size;
    for (size_t done = 0;; done += most) {
        size_t piece = std::min(most, copy.size - done);
        const std::byte* bytes =
            read(destination, copy.destination_offset + done, piece + gap_size);
        if (!holds_pattern(bytes, copy.source_offset + done, piece)) {
            return false;
        }
        if (done + piece == copy.size) {
            return std::count(bytes + piece, bytes + piece + gap_size, poison_byte) == gap_size;
        }
    }
}

std::span<void* const> arenas::idle_allocations(size_t count)
{
    constexpr size_t size = 4096;
    while (idle_.size() < count) {
        idle_.push_back(gpu_.allocate_device(0, size));
    }
    return idle_;
}

} // namespace bench
