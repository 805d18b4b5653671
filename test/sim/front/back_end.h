// What the front end, which speaks Level Zero, needs from a back end, which holds and moves bytes.
// Each library links one: model/ or cuda/.
#pragma once

#include "devices.h"
#include "migration.h"
#include "test/kernels/on_cpu.h"

#include <memory>

namespace zesim
{

constexpr size_t kib = 1024;
constexpr size_t mib = 1024 * kib;
constexpr size_t host_page = 4 * kib;
constexpr size_t device_page = 64 * kib;

constexpr size_t round_up(size_t value, size_t step)
{
    return (value + step - 1) / step * step;
}

/// One buffer of device memory. The front end serialises all calls but `data`.
class storage
{
public:
    virtual ~storage() = default;
    /// The address that the back end's own copies use.
    virtual std::byte* data() = 0;
    /// Opens an fd that shares the buffer; it stays the storage's, until `recall`.
    virtual int lend() = 0;
    virtual void recall() = 0;

    size_t size = 0;
    int card = 0; ///< where the bytes really are
    int lent_fd = -1;
    int handles = 0; ///< IPC handles that keep `lent_fd` open
};

/// A stretch of one operand that lies in a single buffer.
struct piece {
    storage* memory;  ///< null for host memory
    uintptr_t offset; ///< the address, for host memory
    size_t size;
    bool compressed;
    use_count* users;      ///< null for pageable memory
    uintptr_t address = 0; ///< as a kernel names it
    bool garbled = false;  ///< for a kernel, each of whose buffers has a link of its own

    std::byte* data() const
    {
        return memory != nullptr ? memory->data() + offset : reinterpret_cast<std::byte*>(offset);
    }
};

struct operand {
    std::vector<piece> pieces;
    bool cpu_reachable = false;           ///< by the driver's own shortcut for small copies
    bool garbled = false;                 ///< behind a peer link that corrupts
    migrating_memory* migrates = nullptr; ///< `pieces` then lie in its device copy
};

/// Calls copy(to, from, size) for each stretch that lies in one piece of both operands.
template <typename Copy>
void for_each_stretch(const operand& destination, const operand& source, Copy copy)
{
    auto next_source = source.pieces.begin();
    piece from{};
    for (piece to : destination.pieces) {
        while (to.size != 0) {
            if (from.size == 0) {
                from = *next_source++;
            }
            const size_t size = std::min(to.size, from.size);
            copy(to, from, size);
            for (piece* side : {&to, &from}) {
                side->offset += size;
                side->size -= size;
            }
        }
    }
}

/// Fills `bytes` with the pattern, from `position` in it; returns the position that follows.
inline size_t repeat(std::span<const std::byte> pattern, size_t position,
                     std::span<std::byte> bytes)
{
    if (pattern.size() == 1) {
        std::memset(bytes.data(), static_cast<int>(pattern[0]), bytes.size());
        return 0;
    }
    for (std::byte& each : bytes) {
        each = pattern[position++ & (pattern.size() - 1)];
    }
    return position;
}

/// The state of an event or fence.
class flag
{
public:
    virtual ~flag() = default;
    virtual ze_result_t wait(uint64_t timeout_ns) = 0;
    virtual void set() = 0;
    virtual void reset() = 0;

    bool host_scope = true;
    use_count users;   ///< commands
    use_count waiters; ///< threads
};

struct launch {
    const kernels_on_cpu::kernel_facts* facts;
    std::vector<uint64_t> arguments;
    uint32_t groups;
    uint32_t group_size;
    use_count* users; ///< of its kernel
};

struct command {
    enum class type { copy, fill, launch, barrier, signal, wait, reset };

    type kind = type::barrier;
    flag* target = nullptr; ///< signalled at the end, or reset
    std::vector<flag*> waits{};
    void* destination = nullptr;
    const void* source = nullptr;
    size_t size = 0;
    std::vector<std::byte> pattern{};
    /// A region copy has several rows of `size` bytes. Its operands reach from the first to the
    /// last.
    size_t rows = 1;
    size_t destination_pitch = 0;
    size_t source_pitch = 0;
    /// Its `destination` operand has the allocations of all its buffers.
    std::shared_ptr<const launch> kernel{};
};

/// for_each_stretch over each row of a copy.
template <typename Copy>
void for_each_stretch(const command& what, const operand& destination, const operand& source,
                      Copy copy)
{
    if (what.rows == 1) {
        return for_each_stretch(destination, source, copy);
    }
    const auto cut = [&what](const operand& whole, size_t start, operand& row) {
        row.pieces.clear();
        size_t left = what.size;
        for (piece part : whole.pieces) {
            const size_t skipped = std::min(start, part.size);
            start -= skipped;
            part.offset += skipped;
            part.size = std::min(part.size - skipped, left);
            left -= part.size;
            if (part.size > 0) {
                row.pieces.push_back(part);
            }
        }
    };
    operand to, from;
    for (size_t row = 0; row < what.rows; ++row) {
        cut(destination, row * what.destination_pitch, to);
        cut(source, row * what.source_pitch, from);
        for_each_stretch(to, from, copy);
    }
}

struct engine_address {
    location device;
    engine_kind kind;
    uint32_t group;
    uint32_t index;
    bool immediate;
    bool in_order;
    bool low_priority;

    /// Streams on one ring start their commands in the order of submission.
    bool shares_ring_with(const engine_address& other) const
    {
        return device == other.device && group == other.group && index == other.index &&
               (kind != engine_kind::compute || low_priority == other.low_priority);
    }
};

/// A queue or an immediate list. Only `wait` may be called from several threads.
class stream
{
public:
    virtual ~stream() = default;
    /// `list`, if not null, counts the command until it has finished.
    virtual void submit(const command&, const operand& destination, const operand& source,
                        use_count* list) = 0;
    virtual ze_result_t wait(uint64_t timeout_ns) = 0;

    use_count users;
};

namespace back_end
{

profile open();
void close();

std::unique_ptr<storage> allocate(location, size_t size);
/// Leaves `fd` open. `size_hint` is the caller's word, and may be wrong or 0.
std::unique_ptr<storage> import(int fd, int card, size_t size_hint);
void pin(void* start, size_t size);
void unpin(void* start);
/// Refuses a pointer that the driver does not know and an engine could not use.
void check_pageable(uintptr_t address, bool written);

std::unique_ptr<flag> make_flag();
std::unique_ptr<stream> make_stream(const engine_address&);

} // namespace back_end
} // namespace zesim
