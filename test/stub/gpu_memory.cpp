#include "test/stub/gpu_memory.h"

#include <algorithm>
#include <cstring>

namespace gpu_stub
{

const binding& gpu_memory::binding_at(uint64_t address)
{
    const binding* found = addresses_.find(address);
    if (found == nullptr) {
        throw fault{"nothing is bound at", address};
    }
    return *found;
}

const binding& gpu_memory::writable_binding_at(uint64_t address)
{
    const binding& found = binding_at(address);
    if (found.is_read_only) {
        throw fault{"a write to read-only memory at", address};
    }
    return found;
}

std::span<std::byte> gpu_memory::bytes_at(uint64_t address, uint64_t at_most)
{
    const std::span<std::byte> bytes = addresses_.bytes_from(binding_at(address), address);
    if (bytes.empty()) {
        throw fault{"the stub is out of fds or mappings for the buffer at", address};
    }
    return bytes.first(std::min(bytes.size(), at_most));
}

void gpu_memory::copy(uint64_t to, uint64_t from, uint64_t size)
{
    for (uint64_t done = 0; done < size;) {
        const bool differ =
            writable_binding_at(to + done).is_compressed != binding_at(from + done).is_compressed;
        const std::span<std::byte> target = bytes_at(to + done, size - done);
        const std::span<std::byte> source = bytes_at(from + done, target.size());
        std::memmove(target.data(), source.data(), source.size());
        if (differ) {
            scramble(target.first(source.size()));
        }
        done += source.size();
    }
}

void gpu_memory::fill(uint64_t to, uint64_t size, std::span<const std::byte> pattern)
{
    for (uint64_t done = 0; done < size;) {
        const bool compresses = writable_binding_at(to + done).is_compressed;
        const std::span<std::byte> target = bytes_at(to + done, size - done);
        // The pattern's length is a power of two.
        for (std::byte& each : target) {
            each = pattern[done++ & (pattern.size() - 1)];
        }
        if (compresses) {
            scramble(target);
        }
    }
}

} // namespace gpu_stub
