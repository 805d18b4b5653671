// The i915 kernel driver's side of one DG2 card.
#pragma once

#include "test/i915/memory.h"

#include <mutex>

namespace i915_stub
{

class card
{
public:
    explicit card(int tiles) : tiles_(tiles) {}

    /// Returns 0 or an errno value.
    int ioctl(uint32_t request, void* argument);
    /// The file that the card's mmap offset stands for, or -1.
    int file_at(off_t offset);

private:
    int drm_ioctl(uint32_t request, void* argument);
    int i915_ioctl(uint32_t number, void* argument);

    const int tiles_;
    std::mutex mutex_;
    card_memory memory_;
    uint32_t next_id_ = 1;
};

} // namespace i915_stub
