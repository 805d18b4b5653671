// An importer's sockets to its peers: asks them questions, and turns their grants into leases on a
// thread of its own. All methods but stop() need the importer's lock.
#pragma once

#include "ipc/import_cache.h"
#include "ipc/relay_client.h"

#include <condition_variable>

namespace ucxze::ipc
{

// The peer, not the path to its card, is at fault: it is gone, paused, or has withdrawn the key.
class peer_error : public std::runtime_error
{
public:
    peer_error(ucs_status_t status, const std::string& what)
        : std::runtime_error(what), status(status)
    {
    }

    static peer_error gone();
    static peer_error silent();
    static peer_error stale_key(const char* cause);

    const ucs_status_t status;
};

// What is being imported, where to, and how long each answer may take.
struct import_job {
    packed_key key;
    place where;
    steady::duration timeout;
    // Otherwise a peer that has let one question go unanswered is not asked again until it answers.
    bool waits_for_paused_peer = false;
    bool takes_compressed = false;
    bool wants_relay = false; // whether or not the memory needs one
};

// What is known of the way between one card of a peer's and one of ours.
struct peer_path {
    probe_result works;
    std::shared_ptr<relay_client> relay;
};

class peer_connections final : socket_server::owner
{
public:
    struct answer {
        uint8_t flags = 0;
        std::shared_ptr<lease> granted; // a fetched one is in the cache, with one use
    };

    peer_connections(const ipc_resources& shared, std::string socket_dir, std::mutex& mutex,
                     import_cache& cache);

    // Fails all questions, and ends the thread.
    void stop();

    // Each of these connects if need be, and throws a peer_error if that fails.
    std::shared_ptr<channel> channel_to(uint64_t process_id) { return connect(process_id).link; }
    std::shared_ptr<peer_path> path_for(const import_job& job);
    // Drops the lock while it waits.
    answer ask(std::unique_lock<std::mutex>& lock, const import_job& job, message question,
               file_descriptor attached = {});

private:
    struct request {
        place where;
        message_type type{};
        uint8_t offered = 0; // flags
        bool is_answered = false;
        bool is_given_up = false;
        answer result;
        std::exception_ptr failure;
    };
    struct peer {
        uint64_t process_id;
        std::shared_ptr<channel> link;
        connection_state connection;
        std::map<uint64_t, std::shared_ptr<request>> requests;
        unsigned overdue = 0;
        // By its card and ours.
        std::map<std::pair<device_uuid, const device*>, std::shared_ptr<peer_path>> paths;
    };

    peer& connect(uint64_t process_id);
    void take_answer(peer& from, request& asked, const message& content, file_descriptor attached);
    void on_answer(peer& from, const message& content, file_descriptor attached);
    void on_message(channel& from, const message& content, file_descriptor attached) override;
    void on_ended(channel& ended) override;

    const ipc_resources shared_;
    const std::string socket_dir_;
    std::mutex& mutex_;
    import_cache& cache_;
    std::condition_variable answered_;
    bool is_stopped_ = false;
    uint64_t next_lease_ = 0;
    std::unordered_map<uint64_t, peer> peers_;
    std::unordered_map<uint64_t, peer*> by_channel_;
    socket_server sockets_;
};

} // namespace ucxze::ipc
