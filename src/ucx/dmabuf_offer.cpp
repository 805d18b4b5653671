#include "ucx/dmabuf_offer.h"

#include <ucs/vfs/base/vfs_obj.h>

namespace ucxze
{
namespace
{

// A registration keeps its answer for good, so it is worth the first probe's few milliseconds.
compression await_compression(probes& probed, const device& gpu)
{
    while (true) {
        if (const std::optional<compression> found = probed.ask_compression(gpu)) {
            return *found;
        }
        std::this_thread::sleep_for(std::chrono::microseconds(100));
    }
}

// Only UCX's VFS lists the open domains. Reading their files would race with their closing.
bool has_network_card()
{
    bool is_found = false;
    ucs_vfs_path_list_dir(
        "/uct/component/ib/memory_domain",
        [](const char* /*name*/, void* found) { *static_cast<bool*>(found) = true; }, &is_found);
    return is_found;
}

} // namespace

bool dmabuf_offer::covers(core& parts, const allocation& memory)
{
    if (!is_enabled || memory.where.kind != memory_kind::device) {
        return false;
    }
    // Only an export shows whether one works. With no card it would be wasted, and one answer for
    // the whole device is better: UCP refuses an IOV whose pieces get different ones.
    std::call_once(looked_for_card_, [this] { has_card_ = has_network_card(); });
    if (!has_card_) {
        return !memory.where.owner->may_compress;
    }
    // A card would keep the old pages when the range is mapped anew under a registration.
    if (memory.is_virtual) {
        return false;
    }
    std::atomic<uint64_t>& known = tried_[(memory.buffer_id >> 1) % tried_.size()];
    if (const uint64_t answer = known; (answer | 1) == memory.buffer_id) {
        return answer == memory.buffer_id;
    }
    try {
        const bool works = export_plain(parts, memory).has_value();
        known = works ? memory.buffer_id : memory.buffer_id - 1;
        return works;
    } catch (const error& failure) {
        if (failure.status() == UCS_ERR_UNSUPPORTED) {
            known = memory.buffer_id - 1;
        }
        return false;
    }
}

std::optional<dmabuf> dmabuf_offer::export_plain(core& parts, const allocation& memory) const
{
    if (!is_enabled || !memory.shareable ||
        (!memory.is_never_compressed() &&
         await_compression(parts.probed, *memory.where.owner) == compression::hidden)) {
        return std::nullopt;
    }
    dmabuf exported = parts.exports.export_allocation(memory, false);
    return exported.is_compressed ? std::nullopt : std::optional(std::move(exported));
}

} // namespace ucxze
