// Copies that the CPU makes past its caches, as mapped device memory needs.
#pragma once

#include <cstddef>

namespace ucxze
{

// Streams past the caches, and has left the CPU when it returns.
void write_streaming(std::byte* to, const std::byte* from, size_t bytes);
// Mapped device memory is uncached: an ordinary load crosses PCIe alone, a streaming one by lines.
void read_streaming(std::byte* to, const std::byte* from, size_t bytes);

// Whether a load would go through without a fault. Causes none.
bool is_readable(const std::byte* address);

} // namespace ucxze
