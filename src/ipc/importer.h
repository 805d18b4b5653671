// Turns a peer's key into leases. Any thread may call.
#pragma once

#include "ipc/peer_connections.h"

namespace ucxze::ipc
{

class importer
{
public:
    importer(const ipc_resources& shared, const ipc_settings& config, const device& default_device);
    importer(const importer&) = delete;
    importer& operator=(const importer&) = delete;
    ~importer() { stop(); }

    // Ends its threads. Its owner calls this before it lets go, since they use keys, and a key may
    // hold the last reference to it.
    void stop();

    // The leases over a key's range, in order. `near` is the device of the local buffer, if known.
    // Unless all are cached, waits for the peer, for under a second an answer. Throws with the
    // cause and its remedy.
    lease_uses acquire(const packed_key& key, const device* near);
    void release(const lease_uses& uses);

    // These never wait. They ask on a service thread, where they wait for a paused peer until
    // UCX_ZE_TIMEOUT, and call `done` there.
    using outcome_handler = std::function<void(lease_uses, ucs_status_t, const char* cause)>;
    // `done` gets the leases, or none and the failure.
    void acquire_later(const packed_key& key, const device* near, bool wants_relay,
                       outcome_handler done);
    // Succeeds if the owner still has the mappings that the key's range and digest describe.
    void confirm_later(const packed_key& key, outcome_handler done);
    bool is_own(const packed_key& key) const { return key.process_id == shared_.process_id; }
    // Throws a peer_error if the peer is known to have ended.
    void check_peer(const packed_key& key);

private:
    import_job job_for(const packed_key& key, const device* near) const;
    lease_uses acquire(import_job job);
    void keep_trying(std::function<lease_uses()> attempt, steady::time_point deadline,
                     outcome_handler done);
    void check_path(std::unique_lock<std::mutex>& lock, const import_job& job);
    std::string probe_path(const import_job& job);
    lease_uses fetch_range(std::unique_lock<std::mutex>& lock, const import_job& job,
                           bool trust_cache);
    void attach_relay(std::unique_lock<std::mutex>& lock, const import_job& job, lease_use& use);

    const ipc_resources shared_;
    const device& default_device_;
    std::mutex mutex_;
    import_cache cache_;
    peer_connections peers_;
    service_threads service_; // its own, so that paused peers hold up no pin or local probe
};

} // namespace ucxze::ipc
