#include "transfer.h"

namespace zesim
{
namespace
{

/// Stands for both compressing and decompressing.
void scramble(std::byte* bytes, size_t size)
{
    for (size_t i = 0; i < size; ++i) {
        bytes[i] ^= std::byte{0xa5};
    }
}

void fill(const operand& destination, std::span<const std::byte> pattern)
{
    size_t position = 0;
    for (const piece& to : destination.pieces) {
        std::byte* bytes = to.data();
        position = repeat(pattern, position, {bytes, to.size});
        if (to.compressed) {
            scramble(bytes, to.size);
        }
    }
}

} // namespace

void carry_out(const command& what, const operand& destination, const operand& source)
{
    if (destination.garbled || source.garbled) {
        const std::byte all_ones[] = {std::byte{0xff}};
        fill(destination, all_ones);
    } else if (what.kind == command::type::fill) {
        fill(destination, what.pattern);
    } else {
        for_each_stretch(destination, source, [](const piece& to, const piece& from, size_t size) {
            std::memmove(to.data(), from.data(), size);
            if (to.compressed != from.compressed) {
                scramble(to.data(), size);
            }
        });
    }
}

bool suits_cpu(const command& what, const operand& destination, const operand& source)
{
    if (what.kind != command::type::copy || what.size == 0 || !destination.cpu_reachable ||
        !source.cpu_reachable) {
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
