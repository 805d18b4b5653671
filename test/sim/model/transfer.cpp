#include "transfer.h"

#include <algorithm>

namespace zesim
{
namespace
{

constexpr size_t line = 64;

/// Stands for both compressing and decompressing. As in hardware, only data that compresses is
/// stored differently: here, an aligned line of one byte.
void recode(const piece& part, size_t size)
{
    if (!part.compressed) {
        return;
    }
    std::byte* const end = part.data() + size;
    for (std::byte* start = part.data() - part.offset % line; start < end; start += line) {
        if (std::memcmp(start, start + 1, line - 1) == 0) {
            std::memset(start, static_cast<int>(start[0] ^ std::byte{0xa5}), line);
        }
    }
}

void fill(const operand& destination, std::span<const std::byte> pattern)
{
    size_t position = 0;
    for (const piece& to : destination.pieces) {
        recode(to, to.size);
        position = repeat(pattern, position, {to.data(), to.size});
        recode(to, to.size);
    }
}

void copy(const piece& to, const piece& from, size_t size)
{
    // The source is decoded aside, since another process may be reading it too.
    std::vector<std::byte> decoded;
    const std::byte* source = from.data();
    if (from.compressed) {
        const size_t lead = from.offset % line;
        decoded.reserve(round_up(lead + size, line) + line);
        decoded.resize(-reinterpret_cast<uintptr_t>(decoded.data()) % line);
        const auto aligned = reinterpret_cast<uintptr_t>(decoded.data() + decoded.size());
        decoded.insert(decoded.end(), source - lead, source - lead + round_up(lead + size, line));
        const piece aside{nullptr, aligned + lead, size, true, nullptr};
        recode(aside, size);
        source = aside.data();
    }
    recode(to, size);
    std::memmove(to.data(), source, size);
    recode(to, size);
}

class resident_memory final : public kernels_on_cpu::memory
{
public:
    explicit resident_memory(const operand& resident) : resident_(resident) {}

    window window_at(uint64_t address, bool /*is_written*/) override
    {
        const piece& part = piece_at(address);
        return {part.address, part.size, part.compressed || part.garbled ? nullptr : part.data()};
    }

    void read(uint64_t address, std::span<std::byte> bytes) override
    {
        if (const piece from = rest_from(address); from.garbled) {
            std::ranges::fill(bytes, std::byte{0xff});
        } else {
            copy(on_host(bytes), from, bytes.size());
        }
    }

    void write(uint64_t address, std::span<const std::byte> bytes) override
    {
        if (const piece to = rest_from(address); to.garbled) {
            std::memset(to.data(), 0xff, bytes.size());
        } else {
            copy(to, on_host(bytes), bytes.size());
        }
    }

    void refuse_misaligned(uint64_t /*address*/) override
    {
        stop("a kernel's access is misaligned");
    }

private:
    [[noreturn]] static void stop(const char* misuse)
    {
        record_violation(misuse);
        throw refusal{ZE_RESULT_ERROR_UNKNOWN};
    }

    static piece on_host(std::span<const std::byte> bytes)
    {
        return {nullptr, reinterpret_cast<uintptr_t>(bytes.data()), bytes.size(), false, nullptr};
    }

    const piece& piece_at(uint64_t address) const
    {
        for (const piece& part : resident_.pieces) {
            if (address - part.address < part.size) {
                return part;
            }
        }
        stop("a kernel touched memory that none of its arguments made resident");
    }

    piece rest_from(uint64_t address) const
    {
        piece part = piece_at(address);
        part.offset += address - part.address;
        return part;
    }

    const operand& resident_;
};

void run(const launch& what, const operand& resident)
try {
    if (mode().kernels != kernel_support::never_runs) {
        resident_memory memory(resident);
        kernels_on_cpu::run(*what.facts, what.arguments, what.groups, what.group_size, memory);
    }
} catch (const refusal&) { // NOLINT(bugprone-empty-catch): the violation is on record
}

} // namespace

void carry_out(const command& what, const operand& destination, const operand& source)
{
    if (what.kernel) {
        run(*what.kernel, destination);
    } else if (destination.garbled || source.garbled) {
        const std::byte all_ones[] = {std::byte{0xff}};
        fill(destination, all_ones);
    } else if (what.kind == command::type::fill) {
        fill(destination, what.pattern);
    } else {
        for_each_stretch(what, destination, source, copy);
    }
}

bool suits_cpu(const command& what, const operand& destination, const operand& source)
{
    if (what.kind != command::type::copy || what.size == 0 || what.rows > 1 ||
        !destination.cpu_reachable || !source.cpu_reachable) {
        return false;
    }
    const piece& to = destination.pieces.front();
    const piece& from = source.pieces.front();
    if (to.memory != nullptr && from.memory == nullptr) {
        return what.size <= (from.users == nullptr ? 4 * mib : 50 * kib);
    }
    if (to.memory == nullptr && from.memory != nullptr) {
        return what.size <= (to.users == nullptr ? kib : 128);
    }
    return false;
}

} // namespace zesim
