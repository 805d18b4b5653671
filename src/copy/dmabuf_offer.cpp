#include "copy/dmabuf_offer.h"

#include "ucx/network_cards.h"

namespace ucxze::copy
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
        return probed_.compression_of(*memory.where.owner) == compression::none;
    }
    std::atomic<uint64_t>& known = tried_[(memory.stamp >> 1) % tried_.size()];
    if (const uint64_t answer = known; (answer | 1) == memory.stamp) {
        return answer == memory.stamp;
    }
    try {
        const bool works = export_plain(memory).has_value();
        known = works ? memory.stamp : memory.stamp - 1;
        return works;
    } catch (const error& failure) {
        if (failure.status() == UCS_ERR_UNSUPPORTED) {
            known = memory.stamp - 1;
        }
        return false;
    }
}

std::optional<dmabuf> dmabuf_offer::export_plain(const allocation& memory)
{
    if (!is_enabled || !memory.shareable ||
        (!memory.is_born_plain() &&
         probed_.compression_of(*memory.where.owner) == compression::hidden)) {
        return std::nullopt;
    }
    dmabuf exported = buffers_.export_allocation(memory, false);
    return exported.is_compressed ? std::nullopt : std::optional(std::move(exported));
}

} // namespace ucxze::copy
