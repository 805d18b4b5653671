// Lends registered device memory to the processes that hold its key.
//
// Nothing is exported until a peer asks, and the exporter keeps no fd: only a peer's import, called
// a lease, keeps the pages alive. The exporter revokes a lease when the memory is freed.
// Memory that an import might not show as it is gets a lease with no import, and goes by a relay.
//
// Any thread may call. Peers are answered on a thread of its own, which also runs their probes.
#pragma once

#include "ipc/ipc_config.h"
#include "ipc/relay_server.h"
#include "ipc/socket_server.h"

#include <condition_variable>
#include <list>
#include <unordered_map>

namespace ucxze::ipc
{

// What a host has registered. It may be rounded or merged past its allocations, so only the range
// of a key is ever looked at.
struct exportable_range {
    exportable_range(uintptr_t start, size_t length) : start(start), length(length) {}

    const uintptr_t start;
    const size_t length;
    std::atomic<bool> has_secret{false};
    token secret{};
    // Of the latest key, whose allocations the token opens.
    std::atomic<uint64_t> admitted_digest{0};
};

class exporter final : free_listener, socket_server::owner
{
public:
    exporter(const ipc_resources& shared, const ipc_settings& config);
    exporter(const exporter&) = delete;
    exporter& operator=(const exporter&) = delete;
    ~exporter();

    // Never fails: memory that cannot be shared gets a key that says so, and the importer takes
    // another route.
    packed_key pack(exportable_range& registered, uintptr_t start, size_t length,
                    bool is_revocable);
    // With `invalidate`, returns when every importer has let go of the range, has died, or has been
    // cut off for not answering.
    void withdraw(const exportable_range& registered, bool invalidate);

    // From a worker's progress.
    void progress() { relays_.progress(); }

private:
    struct client;
    struct lease {
        client* holder;
        uint64_t id;
        allocation memory;
        uint32_t epoch;
        bool is_leaving = false; // evicted or revoked, and not yet released
        bool is_revoked = false;
    };
    using lease_list = std::list<lease>;
    struct client {
        std::shared_ptr<channel> link;
        std::optional<shared_page<connection_page>> connection;
        bool is_silent = false; // it has let a wait run out, and released nothing since
        std::unordered_map<uint64_t, lease_list::iterator> leases;
        // By lease. Only for the sockets' thread, and freed without the lock.
        std::unordered_map<uint64_t, std::shared_ptr<const own_buffer>> test_buffers;
    };
    struct registered_range {
        uint64_t second_half; // of the token
        uintptr_t start;
        size_t length;
        // A cached registration can outlive its memory, and must not open what takes its place.
        std::set<uint64_t> buffer_ids;
    };

    void admit(exportable_range& registered, const std::vector<uint64_t>& buffer_ids);
    void describe_range(packed_key& key, allocation part, size_t length,
                        std::vector<uint64_t>* buffer_ids);
    bool is_admitted(const message& request, const allocation& memory) const;
    bool is_authorised(const message& request) const;
    allocation memory_named_by(channel& from, const message& request);
    std::optional<allocation> leased_memory(uint64_t client_id, uint64_t lease_id) const;
    void on_hello(channel& from, const file_descriptor& page);
    void answer_confirm(channel& from, const message& request);
    void answer_fetch(channel& from, const message& request);
    void answer_probe(channel& from, const message& request);
    void answer_check(channel& from, const message& request);
    void answer_open_relay(channel& from, const message& request, const file_descriptor& page);
    void release(channel& from, uint64_t lease_id);
    void lend(channel& to, const message& request, const allocation& memory, dmabuf exported,
              uint8_t flags);
    void withdraw_lease(lease_list::iterator lent, message_type how);
    void forget(lease_list::iterator lent);
    std::set<client*> await_releases(std::unique_lock<std::mutex>& lock, uintptr_t start,
                                     size_t length, steady::duration limit);
    void cut_off(client& silent);

    void on_free(const allocation& freed) override;
    void await_release(uintptr_t base) override;
    std::shared_ptr<channel> on_accepted(file_descriptor socket) override;
    void on_message(channel& from, const message& content, file_descriptor attached) override;
    void on_ended(channel& ended) override;

    const ipc_resources shared_;
    const cache_limits limits_;
    const std::string socket_dir_;
    std::atomic<uint32_t> epoch_{0};

    mutable std::mutex mutex_;
    std::condition_variable released_;
    std::unordered_map<uint64_t, registered_range> by_token_;
    std::map<uint64_t, client> clients_;
    std::set<uint64_t> unauthenticated_; // clients that have shown no token yet
    lease_list lent_;                    // oldest first
    lease_list leaving_;
    size_t lent_bytes_ = 0;
    std::unordered_multimap<uint64_t, lease_list::iterator> by_buffer_id_;
    bool is_listening_ = false;
    relay_server relays_;
    socket_server sockets_;
};

} // namespace ucxze::ipc
