// An exporter's end of its relays: copies between its own memory and each importer's window.
//
// It has no timer. An importer that waits rings until its request is done, unless our workers'
// progress is seeing to it. No method may be called under a lock that a free_listener takes.
#pragma once

#include "base/memory/own_buffer.h"
#include "base/util/spin_lock.h"
#include "ipc/ipc_config.h"
#include "ipc/shared_page.h"

#include <list>

namespace ucxze::ipc
{

class relay_server
{
public:
    // The allocation that a client has leased under that id, if any.
    using lease_finder = std::function<std::optional<allocation>(uint64_t client, uint64_t lease)>;

    relay_server(const ipc_resources& shared, lease_finder find_lease);
    relay_server(const relay_server&) = delete;
    relay_server& operator=(const relay_server&) = delete;
    ~relay_server();

    void open(uint64_t client, uint64_t window_lease, std::shared_ptr<const own_buffer> window,
              const file_descriptor& page);
    // One relay of a client's or, without a lease, all. Waits for their copies under way.
    void close(uint64_t client, std::optional<uint64_t> window_lease = std::nullopt);

    // Waits for the copies under way.
    void finish_started();

    // From any worker's progress.
    void progress()
    {
        if (is_open_.load(std::memory_order_relaxed)) {
            if (const std::unique_lock lock(mutex_, std::try_to_lock); lock) {
                serve();
            }
        }
    }
    void answer_doorbell();

private:
    struct port;
    struct request;
    struct state;

    void serve();
    void start(port& from, unsigned index);
    void finish_copies();

    const ipc_resources shared_;
    const lease_finder find_lease_;
    std::atomic<bool> is_open_{false};
    spin_lock mutex_;
    std::unique_ptr<state> state_; // from the first relay on
};

} // namespace ucxze::ipc
