// Turns a peer's key into leases, and caches those.
#pragma once

#include "ipc/ipc_settings.h"
#include "ipc/relay_client.h"

#include <condition_variable>
#include <list>
#include <unordered_map>

namespace ucxze::ipc
{

class importer final : switchboard::owner
{
public:
    // A key's use of a cached lease, which keeps it from eviction but not from revocation.
    struct use {
        uintptr_t end;
        uint64_t id;
        std::weak_ptr<const lease> held;
    };

    importer(runtime& host, uint64_t process_id, const md_settings& config,
             const device& default_device);
    importer(const importer&) = delete;
    importer& operator=(const importer&) = delete;
    ~importer();

    // The leases over a key's range, in order. `near` is the device of the local buffer, if known.
    // Waits for the exporter at most `patience` a request. Throws with the cause and its remedy.
    std::vector<use> acquire(const packed_key& key, const device* near, steady::duration patience);
    void release(const std::vector<use>& uses);

private:
    struct peer;
    struct entry {
        std::shared_ptr<lease> held;
        peer* from;
        unsigned keys = 0;
        bool is_unwanted = false;
        std::list<entry*>::iterator age; // in idle_ or busy_
    };
    struct request {
        place where;
        message_type type{};
        uint8_t flags = 0; // what was offered, and then what was answered
        bool is_answered = false;
        bool is_given_up = false;
        std::shared_ptr<lease> granted;
        std::exception_ptr failure;
    };
    struct path {
        verdict works;
        std::shared_ptr<relay_client> relay;
    };
    struct peer {
        uint64_t process_id;
        std::shared_ptr<channel> link;
        std::map<uintptr_t, entry*> by_base;
        std::map<uint64_t, std::shared_ptr<request>> requests;
        unsigned overdue = 0;
        // By its card and ours.
        std::map<std::pair<device_uuid, const device*>, std::shared_ptr<path>> paths;
    };
    struct fetching {
        const packed_key& key;
        place where;
        steady::duration patience;
        std::unique_lock<std::mutex>& lock;
        bool takes_compressed = false;
    };

    bool use_cached(const packed_key& key, std::vector<use>& uses);
    void use_entry(entry& cached, std::vector<use>& uses);
    void release_locked(const std::vector<use>& uses);
    place place_for(const packed_key& key, const device* near) const;
    std::shared_ptr<path> path_for(const fetching& job);
    void check_link(const fetching& job);
    std::string probe_link(const fetching& job);
    void attach_relays(const fetching& job, const std::vector<use>& uses);
    bool fetch_range(const fetching& job, bool trust_cache, std::vector<use>& uses);
    std::shared_ptr<request> ask(const fetching& job, message question,
                                 file_descriptor attached = {});
    peer& connect(uint64_t process_id);
    static entry* find(const peer& from, uintptr_t address);
    void insert(peer& from, std::shared_ptr<lease> granted);
    void remove(entry& cached);
    void trim();

    void on_answer(peer& from, const message& content, file_descriptor attached);
    void on_message(channel& from, const message& content, file_descriptor attached) override;
    void on_ended(channel& ended) override;

    runtime& host_;
    const uint64_t process_id_;
    const cache_limits limits_;
    const std::string socket_dir_;
    const device& default_device_;

    std::mutex mutex_;
    std::condition_variable answered_;
    uint64_t next_lease_ = 0;
    std::unordered_map<uint64_t, peer> peers_;
    std::unordered_map<uint64_t, peer*> by_channel_;
    std::unordered_map<uint64_t, entry> entries_; // by lease
    std::list<entry*> idle_;                      // oldest first
    std::list<entry*> busy_;
    size_t cached_bytes_ = 0;
    std::optional<switchboard> sockets_;
};

// The peer, not the path to its card, is at fault: it is gone, paused, or has withdrawn the key.
class peer_error : public std::runtime_error
{
public:
    peer_error(ucs_status_t status, const std::string& what)
        : std::runtime_error(what), status(status)
    {
    }
    const ucs_status_t status;
};

} // namespace ucxze::ipc
