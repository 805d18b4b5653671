#include "ucx/dmabuf_offer.h"

#include "ucx/network_cards.h"

namespace ucxze
{

bool dmabuf_offer::covers(const allocation& memory)
{
    if (!is_enabled || memory.where.kind != memory_kind::device) {
        return false;
    }
    // Only an export shows whether one works. With no card it would be wasted, and one answer for
    // the whole device is better: UCP refuses an IOV whose pieces get different ones.
    std::call_once(looked_for_card_, [this] { has_card_ = has_card_for_device_memory(); });
    if (!has_card_) {
        return !memory.where.owner->may_compress;
    }
    std::atomic<uint64_t>& known = tried_[(memory.buffer_id >> 1) % tried_.size()];
    if (const uint64_t answer = known; (answer | 1) == memory.buffer_id) {
        return answer == memory.buffer_id;
    }
    try {
        const bool works = export_plain(memory).has_value();
        known = works ? memory.buffer_id : memory.buffer_id - 1;
        return works;
    } catch (const error& failure) {
        if (failure.status() == UCS_ERR_UNSUPPORTED) {
            known = memory.buffer_id - 1;
        }
        return false;
    }
}

// A registration keeps its answer for good, so it is worth the first probe's few milliseconds.
compression dmabuf_offer::await_compression(const device& gpu)
{
    while (true) {
        if (const std::optional<compression> found = probed_.ask_compression(gpu)) {
            return *found;
        }
        std::this_thread::sleep_for(std::chrono::microseconds(100));
    }
}

std::optional<dmabuf> dmabuf_offer::export_plain(const allocation& memory)
{
    if (!is_enabled || !memory.shareable ||
        (!memory.is_never_compressed() &&
         await_compression(*memory.where.owner) == compression::hidden)) {
        return std::nullopt;
    }
    dmabuf exported = exports_.export_allocation(memory, false);
    return exported.is_compressed ? std::nullopt : std::optional(std::move(exported));
}

} // namespace ucxze
