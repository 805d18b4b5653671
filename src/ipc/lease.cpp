#include "ipc/lease.h"

namespace ucxze::ipc
{

lease::lease(runtime& host, std::shared_ptr<channel> exporter, const message& grant,
             file_descriptor fd, const place& where)
    : id(grant.lease), base(grant.address), size(grant.size), stamp(grant.stamp),
      epoch(grant.epoch), notice_{std::move(exporter), grant.lease}
{
    if ((grant.flags & message::same_process) != 0) {
        memory_ = host.memory.recall_or_verify(base);
        return;
    }
    if (!fd) {
        throw error(UCS_ERR_EXCEEDS_LIMIT,
                    "no file descriptor was free for the import (raise ulimit -n)");
    }
    const dmabuf exported{std::move(fd), grant.object_size, grant.offset, grant.object};
    memory_.where = where;
    offset_ = grant.offset;
    on_device_ = host.buffers.open(exported, where.owner);
    try {
        on_cpu_ =
            (grant.flags & message::cpu_map) != 0 ? host.buffers.open(exported, nullptr) : nullptr;
    } catch (const error& failure) {
        host.stats.fall_back(event::fallback_cpu_map,
                             cpu_map_fallback("a peer's buffer", failure.what()));
    }
}

buffer lease::buffer_at(std::shared_ptr<const lease> self, uintptr_t address, size_t bytes)
{
    buffer found = buffer::within(self->memory_, address, bytes);
    if (self->on_device_) {
        const size_t offset = self->offset_ + (address - self->base);
        found.address = self->on_device_->base + offset;
        found.mapped = self->on_cpu_ ? self->on_cpu_->base + offset : nullptr;
        found.is_import = true;
    }
    found.lease = std::move(self);
    return found;
}

} // namespace ucxze::ipc
