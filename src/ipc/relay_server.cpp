#include "ipc/relay_server.h"

#include "base/util/log.h"

#include <bit>

namespace ucxze::ipc
{
namespace
{

constexpr size_t most_batches = 16;

} // namespace

struct relay_server::port {
    port(uint64_t client, uint64_t lease, std::shared_ptr<const own_buffer> window,
         const file_descriptor& file)
        : client(client), lease(lease), window(std::move(window)), page(file)
    {
    }

    const uint64_t client;
    const uint64_t lease;
    const std::shared_ptr<const own_buffer> window;
    const shared_page<relay_page> page;
    uint64_t copying = 0; // a bit for each request
    bool is_closed = false;
};

struct relay_server::request : transfer {
    port* from_port = nullptr;
    unsigned index = 0;
};

struct relay_server::state {
    explicit state(const transfer_resources& shared) : copies(transport::ipc, shared, most_batches)
    {
    }

    const std::string peer = "a peer's relay";
    std::list<port> ports;
    recycler<request> requests;
    fifo<transfer> finished;
    mover copies;
};

relay_server::relay_server(const ipc_resources& shared, lease_finder find_lease)
    : shared_(shared), find_lease_(std::move(find_lease))
{
}

relay_server::~relay_server()
{
    while (state_ && process_life::driver_usable() && !state_->copies.is_idle()) {
        if (state_->copies.is_overdue()) {
            abandon(std::move(state_));
        } else {
            finish_copies();
        }
    }
}

void relay_server::open(uint64_t client, uint64_t window_lease,
                        std::shared_ptr<const own_buffer> window, const file_descriptor& page)
{
    const std::lock_guard lock(mutex_);
    if (!state_) {
        state_ = std::make_unique<state>(shared_);
    }
    state_->ports.emplace_back(client, window_lease, std::move(window), page);
    is_open_ = true;
}

void relay_server::close(uint64_t client, std::optional<uint64_t> window_lease)
{
    const std::lock_guard lock(mutex_);
    if (!state_) {
        return;
    }
    state_->copies.begin_call();
    for (port& each : state_->ports) {
        each.is_closed |= each.client == client && window_lease.value_or(each.lease) == each.lease;
        // The application may free the memory as soon as the client's leases are gone.
        while (each.is_closed && each.copying != 0 && !state_->copies.is_overdue()) {
            finish_copies();
        }
    }
    state_->ports.remove_if([](const port& each) { return each.is_closed && each.copying == 0; });
    is_open_ = !state_->ports.empty();
}

void relay_server::finish_started()
{
    const std::lock_guard lock(mutex_);
    while (state_ && !state_->copies.is_overdue() &&
           std::ranges::any_of(state_->ports, &port::copying)) {
        state_->copies.begin_call();
        finish_copies();
    }
}

void relay_server::answer_doorbell()
{
    const std::lock_guard lock(mutex_);
    if (state_) {
        for (const port& each : state_->ports) {
            each.page->is_doorbell_pending = false;
        }
        serve();
    }
}

void relay_server::serve()
{
    bool is_copying = false;
    state_->copies.begin_call();
    for (port& each : state_->ports) {
        if (each.is_closed || (each.copying | each.page->posted) == 0 ||
            !process_life::driver_usable()) {
            continue;
        }
        ++each.page->polls;
        for (uint64_t posted = each.page->posted.exchange(0) & ~each.copying; posted != 0;
             posted &= posted - 1) {
            start(each, std::countr_zero(posted));
        }
        is_copying = true;
    }
    if (is_copying) {
        finish_copies();
    }
}

// The importer can change its page at any time, so each field is read once.
void relay_server::start(port& from, unsigned index)
{
    relay_page::request& asked = from.page->requests[index];
    const uintptr_t address = asked.address;
    const size_t bytes = asked.bytes;
    const allocation& window = from.window->memory();
    const uintptr_t slot = window.base + index * relay_page::unit;
    const std::optional<allocation> lent = find_lease_(from.client, asked.lease);
    if (!lent || bytes == 0 || !lent->contains(address, bytes) || !window.contains(slot, bytes) ||
        shared_.memory.verify(address).buffer_id != lent->buffer_id) {
        asked.result = relay_page::outcome::stale_key;
        return;
    }
    const direction way = asked.is_put ? direction::put : direction::get;
    request& copy = state_->requests.take();
    static_cast<transfer&>(copy) = {};
    copy.local(way).set(window, slot, bytes);
    copy.remote(way).set(*lent, address, bytes);
    copy.bytes = bytes;
    copy.peer = &state_->peer;
    copy.when_done = &state_->finished;
    copy.from_port = &from;
    copy.index = index;
    from.copying |= uint64_t{1} << index;
    if (state_->copies.start(copy, false)) {
        state_->finished.push(copy);
    }
}

void relay_server::finish_copies()
{
    state_->copies.advance(urgency::bulk);
    while (!state_->finished.empty()) {
        auto& copy = static_cast<request&>(state_->finished.pop());
        if (copy.result.failed()) {
            ucs_error("ze_ipc: a copy of %zu bytes for a peer failed on %s: %s", copy.bytes,
                      copy.way.runs_on->label().c_str(), copy.result.text().c_str());
        }
        copy.from_port->copying &= ~(uint64_t{1} << copy.index);
        copy.from_port->page->requests[copy.index].result =
            copy.result.failed() ? relay_page::outcome::copy_failed : relay_page::outcome::done;
        copy.release_buffers();
        state_->requests.give_back(copy);
    }
}

} // namespace ucxze::ipc
