// An importer's end of a relay. All its interfaces share it, so any thread may call.
#pragma once

#include "base/transfer/relay.h"
#include "base/util/spin_lock.h"
#include "ipc/lease.h"
#include "ipc/shared_page.h"

namespace ucxze::ipc
{

class relay_client final : public relay
{
public:
    relay_client(std::shared_ptr<channel> exporter, std::unique_ptr<shared_page<relay_page>> page,
                 std::shared_ptr<const lease> window);

    std::optional<slot> reserve(size_t bytes) override;
    void release(slot reserved) override;
    void describe(buffer& side, slot reserved) const override;
    void request(slot reserved, direction way, const buffer& remote) override;
    std::optional<driver_result> outcome(slot requested) override;

    void on_exporter_ended() { has_ended_ = true; }

private:
    void ring_if_unattended();

    const std::shared_ptr<channel> exporter_;
    const std::unique_ptr<shared_page<relay_page>> page_;
    const std::shared_ptr<const lease> window_;
    std::atomic<bool> has_ended_{false};

    spin_lock mutex_;
    uint64_t free_units_ = UINT64_MAX;
    uint32_t polls_seen_ = 0;
    steady::time_point last_look_;
    steady::time_point last_request_;
};

} // namespace ucxze::ipc
