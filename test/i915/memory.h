// One card's buffer objects and the GPU addresses that they are bound to.
#pragma once

#include <sys/types.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <map>
#include <span>
#include <unordered_map>
#include <vector>

namespace i915_stub
{

/// Handles start at 1; 0 means failure. Each buffer is a memfd, which also serves as its dma-buf.
/// The memfd is made on first use, so that idle allocations hold neither an fd nor a mapping.
class card_memory
{
public:
    uint32_t create(uint64_t size);
    uint32_t wrap(void* host, uint64_t size);
    /// As in the kernel, a card has one handle for a file however often it is imported.
    uint32_t import(int fd);
    bool close(uint32_t handle);

    /// The buffer's own fd, or -1.
    int file(uint32_t handle);
    /// Moves the buffer to `address`, unbinding whatever lay there.
    bool bind(uint32_t handle, uint64_t address);
    /// The bytes from `address` to the end of its buffer; empty if nothing is bound there.
    std::span<std::byte> translate(uint64_t address);

private:
    struct buffer {
        uint64_t size = 0; // 0 while the handle is free
        std::byte* bytes = nullptr;
        int fd = -1;
        ino_t inode = 0;
        uint64_t address = 0;
        bool bound = false;

        bool holds(uint64_t at) const { return bound && at - address < size; }
    };

    uint32_t add(const buffer& made);
    buffer* find(uint32_t handle);
    void unbind(buffer& bound);

    std::deque<buffer> buffers_;
    std::vector<uint32_t> free_handles_;
    std::unordered_map<ino_t, uint32_t> handle_by_inode_;
    std::map<uint64_t, uint32_t> handle_by_address_;
    /// The last buffer seen at each page, which keeps a warm lookup's cost constant. An entry is
    /// checked against its buffer on use and so never needs invalidating.
    std::array<buffer*, 4093> recent_{};
};

} // namespace i915_stub
