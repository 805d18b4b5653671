// Which device memory a network card may have as a dma-buf. Any thread may call.
//
// UCP asks when it detects a buffer, and has chosen its protocol by the time that it wants the
// dma-buf. A refusal then fails the transfer, so the first answer has to hold.
#pragma once

#include "base/core.h"

namespace ucxze
{

class dmabuf_offer
{
public:
    explicit dmabuf_offer(bool is_enabled) : is_enabled(is_enabled) {}

    bool covers(core& parts, const allocation& memory);
    // Empty unless the memory is known to be plain.
    std::optional<dmabuf> export_plain(core& parts, const allocation& memory) const;

    const bool is_enabled;

private:
    std::once_flag looked_for_card_;
    bool has_card_ = false;
    // The buffer ids of allocations that were tried, which are odd; less one where the answer was
    // no.
    std::array<std::atomic<uint64_t>, 4096> tried_{};
};

} // namespace ucxze
