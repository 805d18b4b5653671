// Lends registered device memory to the processes that hold its key.
//
// Nothing is exported until a peer asks, and the exporter keeps no fd: only a peer's import, called
// a lease, keeps the pages alive. The exporter revokes a lease when the memory is freed.
#pragma once

#include "base/runtime.h"
#include "ipc/ipc_settings.h"
#include "ipc/switchboard.h"
#include "ucx/md.h"

#include <condition_variable>
#include <list>
#include <unordered_map>

namespace ucxze::ipc
{

struct ipc_registration : registration {
    using registration::registration;

    std::atomic<bool> has_secret{false};
    token secret{};
    std::atomic<uint64_t> admitted_digest{
        0}; // of the latest key, whose allocations the token opens
};

class exporter final : free_listener, switchboard::owner
{
public:
    exporter(runtime& host, uint64_t process_id, const md_settings& config);
    exporter(const exporter&) = delete;
    exporter& operator=(const exporter&) = delete;
    ~exporter();

    // Never fails: memory that cannot be shared gets a key that says so, and UCP takes another
    // route.
    packed_key pack(ipc_registration& registered, uintptr_t start, size_t length);
    // With `invalidate`, returns only when every importer has let go of the range, or died.
    void withdraw(const ipc_registration& registered, bool invalidate);

private:
    struct client;
    struct lease {
        client* holder;
        uint64_t id;
        allocation memory;
        std::shared_ptr<const resource> probe_buffer;
        bool is_leaving = false; // evicted or revoked, and not yet released
        bool is_revoked = false;
    };
    using lease_list = std::list<lease>;
    struct client {
        std::shared_ptr<channel> link;
        std::unordered_map<uint64_t, lease_list::iterator> leases;
    };
    struct registered_range {
        uint64_t second_half; // of the token
        uintptr_t start;
        size_t length;
        // A cached registration can outlive its memory, and must not open what takes its place.
        std::set<uint64_t> stamps;
    };

    void admit(ipc_registration& registered, const std::vector<uint64_t>& stamps);
    void describe_range(packed_key& key, size_t length, std::vector<uint64_t>* stamps);
    bool is_admitted(const message& request, const allocation& memory) const;
    bool is_authorised(const message& request) const;
    void serve(channel& from, const message& request);
    void lend(channel& to, const message& request, lease made, dmabuf exported, uint8_t flags);
    void recall(lease_list::iterator lent, message_type how);
    void forget(lease_list::iterator lent);

    void on_free(const allocation& freed) override;
    std::shared_ptr<channel> on_accepted(file_descriptor socket) override;
    void on_message(channel& from, const message& content, file_descriptor attached) override;
    void on_ended(channel& ended) override;

    runtime& host_;
    const uint64_t process_id_;
    const cache_limits limits_;
    const std::string socket_dir_;
    std::atomic<uint32_t> epoch_{0};

    mutable std::mutex mutex_;
    std::condition_variable released_;
    std::unordered_map<uint64_t, registered_range> by_token_;
    std::map<uint64_t, client> clients_;
    std::set<uint64_t> strangers_; // clients that have shown no token yet
    lease_list lent_;              // oldest first
    lease_list leaving_;
    size_t lent_bytes_ = 0;
    std::unordered_multimap<uint64_t, lease_list::iterator> by_stamp_;
    bool is_listening_ = false;
    std::optional<switchboard> sockets_;
};

} // namespace ucxze::ipc
