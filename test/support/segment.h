// Device memory that is not one plain allocation on one tile.
#pragma once

#include "test/support/buffer.h"

namespace ucxze::test
{

/// A reserved range with a physical piece under each stretch, as PyTorch's expandable segments.
class segment : public std::enable_shared_from_this<segment>
{
public:
    static constexpr size_t piece = 2 * mib;

    /// Driver 22.43 has no virtual memory.
    static bool is_supported();
    static std::shared_ptr<segment> mapped(size_t pieces, int device = 0, uintptr_t hint = 0);

    explicit segment(size_t pieces, uintptr_t hint = 0);
    segment(const segment&) = delete;
    segment& operator=(const segment&) = delete;
    ~segment();

    /// Puts new physical memory there, leaving out its first `skipped` bytes.
    void map(size_t index, int device = 0, size_t skipped = 0);

    /// From the middle of the first piece to the middle of the last.
    app_buffer buffer(int device = 0);

private:
    void* at(size_t offset) const { return static_cast<char*>(base_) + offset; }
    void unmap(size_t index);

    ze_context_handle_t context_ = devices()[0].context;
    void* base_ = nullptr;
    std::vector<ze_physical_mem_handle_t> physical_;
};

/// The card that a device is a tile of, if ZE_FLAT_DEVICE_HIERARCHY shows it.
ze_device_handle_t root_of(int device);
app_buffer on_both_tiles(int device, size_t size);

} // namespace ucxze::test
