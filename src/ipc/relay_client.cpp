#include "ipc/relay_client.h"

#include <algorithm>
#include <bit>

namespace ucxze::ipc
{
namespace
{

// A quarter of the window, so that the exporter fills one slot while we empty another.
constexpr size_t largest_slot = relay_page::unit * relay_page::units / 4;

unsigned units_for(size_t bytes)
{
    return (bytes + relay_page::unit - 1) / relay_page::unit;
}

uint64_t units_of(relay::slot reserved)
{
    return ((uint64_t{1} << units_for(reserved.bytes)) - 1) << reserved.index;
}

} // namespace

relay_client::relay_client(std::shared_ptr<channel> exporter,
                           std::unique_ptr<shared_page<relay_page>> page,
                           std::shared_ptr<const lease> window)
    : exporter_(std::move(exporter)), page_(std::move(page)), window_(std::move(window))
{
    if (window_->is_relayed || window_->size < relay_page::unit * relay_page::units) {
        throw error(UCS_ERR_UNREACHABLE, "the peer's window for relaying is too small");
    }
}

std::optional<relay::slot> relay_client::reserve(size_t bytes)
{
    const std::lock_guard lock(mutex_);
    if (free_units_ == 0) {
        return std::nullopt;
    }
    const unsigned first = std::countr_zero(free_units_);
    const size_t room = std::countr_one(free_units_ >> first) * relay_page::unit;
    const slot reserved{first, std::min({bytes, room, largest_slot})};
    free_units_ &= ~units_of(reserved);
    return reserved;
}

void relay_client::release(slot reserved)
{
    const std::lock_guard lock(mutex_);
    free_units_ |= units_of(reserved);
}

void relay_client::describe(buffer& side, slot reserved) const
{
    window_->describe(side, window_->base + reserved.index * relay_page::unit, reserved.bytes);
}

void relay_client::request(slot reserved, direction way, const buffer& remote)
{
    constexpr auto relaxed = std::memory_order_relaxed;
    relay_page::request& entry = (*page_)->requests[reserved.index];
    entry.lease.store(remote.lease_id, relaxed);
    entry.address.store(reinterpret_cast<uintptr_t>(remote.address), relaxed);
    entry.bytes.store(reserved.bytes, relaxed);
    entry.is_put.store(way == direction::put, relaxed);
    entry.result.store(relay_page::outcome::pending, relaxed);

    const std::lock_guard lock(mutex_);
    polls_seen_ = (*page_)->polls;
    last_look_ = last_request_ = steady::now();
    (*page_)->posted |= uint64_t{1} << reserved.index;
}

std::optional<driver_result> relay_client::outcome(slot requested)
{
    const bool had_ended = has_ended_;
    switch ((*page_)->requests[requested.index].result) {
    case relay_page::outcome::pending:
        break;
    case relay_page::outcome::done:
        return driver_result{};
    case relay_page::outcome::stale_key:
        return driver_result::from_peer(UCS_ERR_INVALID_ADDR,
                                        "the key's memory has been freed; keep memory registered "
                                        "until peers are done with it");
    default:
        return driver_result::from_peer(UCS_ERR_IO_ERROR,
                                        "the peer's engines failed their part; see its log");
    }
    if (had_ended) {
        return driver_result::from_peer(UCS_ERR_CONNECTION_RESET, "the peer has ended");
    }
    ring_if_unattended();
    return std::nullopt;
}

// An exporter that progresses its worker needs no doorbell. One that does not takes a step for
// each.
void relay_client::ring_if_unattended()
{
    constexpr steady::duration first_look = std::chrono::microseconds(15);
    constexpr steady::duration slowest_look = std::chrono::milliseconds(1);
    std::unique_lock lock(mutex_);
    const steady::time_point now = steady::now();
    if (now - last_look_ < std::clamp((now - last_request_) / 4, first_look, slowest_look)) {
        return;
    }
    last_look_ = now;
    const uint32_t polls = (*page_)->polls;
    const bool is_attended = std::exchange(polls_seen_, polls) != polls;
    lock.unlock();
    if (!is_attended && !(*page_)->is_doorbell_pending.exchange(true)) {
        exporter_->send({.type = message_type::doorbell});
    }
}

} // namespace ucxze::ipc
