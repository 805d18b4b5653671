// A peer's allocation, imported here. The cache and each copy in flight own it; when the last of
// them lets go, the import is closed and the exporter is told, on the thread for releases.
#pragma once

#include "base/transfer/relay.h"
#include "ipc/ipc_config.h"
#include "ipc/socket_server.h"

namespace ucxze::ipc
{

class lease : public resource
{
public:
    // `where` names the device to import on. This process's own memory needs no fd, nor does a
    // relay.
    lease(const ipc_resources& shared, std::shared_ptr<channel> exporter, const message& grant,
          file_descriptor fd, const place& where);

    // `address` is the exporter's.
    void describe(buffer& side, uintptr_t address, size_t bytes) const;

    uintptr_t end() const { return base + size; }
    const place& where() const { return memory_.where; }
    bool has_relay() const { return through != nullptr; }

    const uint64_t id;
    const uintptr_t base;
    const size_t size;
    const uint64_t buffer_id;
    const uint32_t epoch;
    const bool is_relayed;
    std::atomic<bool> is_revoked{false};
    // If it is relayed. The importer sets this before any key uses the lease.
    std::shared_ptr<relay> through;

private:
    // First in and last out, so that the exporter hears of a failed import too.
    struct notice {
        ~notice();
        service_threads& releases;
        std::shared_ptr<channel> exporter;
        uint64_t id;
    } notice_;

    allocation memory_;
    size_t offset_ = 0;
    std::shared_ptr<const view> on_device_;
    std::shared_ptr<const view> on_cpu_;
};

} // namespace ucxze::ipc
