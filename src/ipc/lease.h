// A peer's allocation, imported here. The cache and each copy in flight own it; when the last of
// them lets go, the import is closed and the exporter is told, on the thread for releases.
#pragma once

#include "base/transfer/relay.h"
#include "ipc/ipc_config.h"
#include "ipc/shared_page.h"
#include "ipc/socket_server.h"

namespace ucxze::ipc
{

using connection_state = std::shared_ptr<const shared_page<connection_page>>;

class lease : public peer_memory
{
public:
    // `where` names the device to import on. This process's own memory needs no fd, nor does a
    // relay.
    lease(const ipc_resources& shared, std::shared_ptr<channel> exporter,
          connection_state connection, const message& grant, file_descriptor fd,
          const place& where);

    // `address` is the exporter's. `through` is its relay, for a copy that needs that.
    void describe(buffer& side, uintptr_t address, size_t bytes, relay* through = nullptr) const;

    bool is_cut_off() const override { return epoch < (*connection_)->oldest_valid_epoch; }
    bool is_usable() const { return !is_revoked && !is_cut_off(); }

    uintptr_t end() const { return base + size; }
    const place& where() const { return memory_.where; }

    const uint64_t id;
    const uintptr_t base;
    const size_t size;
    const uint64_t buffer_id;
    const uint32_t epoch;
    const bool is_relayed;
    const bool is_virtual;
    std::atomic<bool> is_revoked{false};
    // Once a key has needed it. The importer's lock covers this.
    std::shared_ptr<relay> kept_relay;

private:
    // First in and last out, so that the exporter hears of a failed import too.
    struct notice {
        ~notice();
        service_threads& releases;
        std::shared_ptr<channel> exporter;
        uint64_t id;
    } notice_;

    const connection_state connection_;
    allocation memory_;
    size_t offset_ = 0;
    std::shared_ptr<const view> on_device_;
    std::shared_ptr<const view> on_cpu_;
};

} // namespace ucxze::ipc
