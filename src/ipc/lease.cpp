#include "ipc/lease.h"

#include "base/util/log.h"

#include <unistd.h>

#include <cinttypes>

namespace ucxze::ipc
{

lease::lease(const ipc_resources& shared, std::shared_ptr<channel> exporter,
             connection_state connection, const message& grant, file_descriptor fd,
             const place& where)
    : id(grant.lease), base(grant.address), size(grant.size), buffer_id(grant.buffer_id),
      epoch(grant.epoch), is_relayed((grant.flags & message::relayed) != 0),
      is_virtual((grant.flags & message::is_virtual) != 0), notice_{shared.releases,
                                                                    std::move(exporter),
                                                                    grant.lease},
      connection_(std::move(connection))
{
    ucs_debug("ze_ipc: leasing a peer's %zu bytes at 0x%" PRIxPTR " on %s%s", size, base,
              where.owner->name.c_str(),
              is_relayed ? ", through a relay since they may be compressed" : "");
    if ((grant.flags & message::same_process) != 0) {
        memory_ = shared.memory.verify(base);
        return;
    }
    memory_.where = where;
    memory_.where.may_be_compressed = (grant.flags & message::compressed) != 0;
    if (is_relayed) {
        return;
    }
    if (!fd) {
        throw error(UCS_ERR_EXCEEDS_LIMIT,
                    "no file descriptor was free for the import (raise ulimit -n)");
    }
    if (const off_t bytes = lseek(fd.get(), 0, SEEK_END);
        bytes > 0 && static_cast<size_t>(bytes) < grant.object_size) {
        throw error(UCS_ERR_UNREACHABLE, "the peer granted more memory than its dma-buf holds");
    }
    const dmabuf exported{std::move(fd), grant.object_size, grant.offset, grant.object,
                          memory_.where.may_be_compressed};
    offset_ = grant.offset;
    on_device_ = shared.imports.open(exported, where.owner);
    try {
        on_cpu_ = (grant.flags & message::cpu_map) != 0 ? shared.imports.open(exported, nullptr)
                                                        : nullptr;
    } catch (const error& failure) {
        shared.stats.fall_back(counter_id::fallback_cpu_map,
                               cpu_map_fallback("a peer's buffer", failure.what()));
    }
}

// That thread closes the views first.
lease::notice::~notice()
{
    releases.post(
        [to = exporter, lease = id] { to->send({.type = message_type::release, .lease = lease}); });
}

void lease::describe(buffer& side, uintptr_t address, size_t bytes, relay* through) const
{
    side.set(memory_, address, bytes);
    side.through = through;
    side.lease_id = id;
    if (on_device_ && through == nullptr) {
        const size_t offset = offset_ + (address - base);
        side.address = on_device_->base + offset;
        side.mapped = on_cpu_ ? on_cpu_->base + offset : nullptr;
        side.kernel_base = on_device_->base;
        side.is_import = true;
    }
}

} // namespace ucxze::ipc
