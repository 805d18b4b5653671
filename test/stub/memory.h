// A card's buffer objects, and the GPU addresses that they are bound to. The card's lock covers
// all.
#pragma once

#include <sys/types.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <unordered_map>
#include <vector>

namespace gpu_stub
{

constexpr uint64_t page_size = 4096;

/// A memfd, which also serves as the dma-buf. It is made on first use, so that an idle allocation
/// holds neither an fd nor a mapping.
class buffer
{
public:
    /// Takes over `fd`, if there is one.
    buffer(int card, uint64_t size, int fd = -1) : card(card), size(size), fd_(fd) {}
    /// The process's own pages.
    buffer(void* host, uint64_t size) : card(-1), size(size), bytes_(static_cast<std::byte*>(host))
    {
    }
    buffer(const buffer&) = delete;
    buffer& operator=(const buffer&) = delete;
    ~buffer();

    /// -1 and null on failure.
    int file();
    std::byte* bytes();
    /// Turns what was written through a compressed binding into plain bytes.
    void decompress();

    const int card; ///< where it was allocated
    const uint64_t size;
    ino_t inode = 0; ///< once it is shared

private:
    int fd_ = -1;
    std::byte* bytes_ = nullptr;
};

/// Stands for compressing and for decompressing. Unlike hardware, it alters every byte, so a
/// binding that disagrees with the writer's always shows garbage.
void scramble(std::span<std::byte> bytes);
constexpr std::byte scramble_mask{0x5a};

/// Handles start at 1; 0 means failure.
class handle_table
{
public:
    uint32_t add(std::shared_ptr<buffer> made);
    /// Null for a handle that is not open.
    std::shared_ptr<buffer> find(uint32_t handle) const;
    bool close(uint32_t handle);

    /// A new fd, or -1.
    int export_file(uint32_t handle);
    /// As in the kernel, a card has one handle for a file however often it is imported.
    uint32_t import_file(int fd);

private:
    std::vector<std::shared_ptr<buffer>> buffers_;
    std::vector<uint32_t> free_handles_;
    std::unordered_map<ino_t, uint32_t> handle_by_inode_;
};

struct binding {
    uint64_t start = 0;
    uint64_t size = 0;
    std::shared_ptr<buffer> pages;
    uint64_t offset = 0; ///< in `pages`
    bool is_compressed = false;
    bool is_read_only = false;

    bool holds(uint64_t address) const { return address - start < size; }
};

/// Addresses may carry a sign extension.
class address_space
{
public:
    explicit address_space(unsigned address_bits) : mask_((uint64_t{1} << address_bits) - 1) {}

    /// Replaces whatever was bound in that range.
    void bind(binding made);
    void unbind(uint64_t start, uint64_t size);

    /// Null if nothing is bound there.
    const binding* find(uint64_t address);
    /// The bytes from `address` to the end of its binding.
    std::span<std::byte> bytes_from(const binding& bound, uint64_t address) const;

private:
    /// Makes `address` a boundary between bindings.
    void split_at(uint64_t address);

    const uint64_t mask_;
    std::map<uint64_t, binding> by_start_;
    /// The last binding seen at each page, which keeps a warm lookup's cost constant.
    struct sighting {
        const binding* bound;
        uint64_t unbinds;
    };
    std::array<sighting, 4093> recent_{};
    uint64_t unbinds_ = 1;
};

} // namespace gpu_stub
