#include "base/engine/ring.h"

#include <algorithm>

namespace ucxze
{
namespace
{

using namespace std::chrono_literals;

// The longest that one call waits for a marker.
constexpr steady::duration longest_wait = 5ms;
// The application's kernels make one late there, and are not worth waiting for.
constexpr steady::duration longest_wait_on_compute = 400us;
// Above what waking an idle engine takes on a busy host.
constexpr steady::duration blocked_after = 20ms;
// A program that has blocked the ring once will do so again, and should not wait each time.
constexpr steady::duration remembered_for = 1s;

} // namespace

bool ring::is_idle()
{
    // A marker that fails counts as passed: the copy then meets the same fault, and reports it.
    fifo<command> returned;
    markers_.retire(returned);
    return markers_.is_idle();
}

bool ring::is_clear(uint64_t call, bool may_send)
{
    const bool was_on_its_way = !markers_.is_idle();
    if (!is_idle()) {
        return false;
    }
    if (sent_in_call_ == call) {
        return true;
    }
    // It came back too late to be of use. Unless something was ahead of it, the engine is just
    // slow.
    if (was_on_its_way && !is_blocked_ && !is_behind_ours_) {
        const bool is_compute = markers_.engine().kind == engine_kind::compute;
        wait_ = std::min(2 * wait_, is_compute ? longest_wait_on_compute : longest_wait);
    }
    if (!may_send) {
        return false;
    }
    is_behind_ours_ = false;
    if (!send_marker(call, wait_)) {
        return false;
    }
    wait_ = std::max(wait_ - wait_ / 64, shortest_wait);
    return true;
}

bool ring::is_clear_beside_ours(uint64_t call)
{
    if (!markers_.is_idle() || !tries_beside_ours_.is_due()) {
        return false;
    }
    is_behind_ours_ = true;
    if (!send_marker(call, shortest_wait)) {
        tries_beside_ours_.note_failure();
        return false;
    }
    tries_beside_ours_ = {};
    return true;
}

bool ring::send_marker(uint64_t call, steady::duration longest)
{
    fifo<command> returned;
    markers_.add(marker_);
    markers_.submit_waiting(returned);
    sent_in_call_ = call;
    is_blocked_ = false;
    sent_at_ = steady::now();
    while (!is_idle()) {
        if (steady::now() - sent_at_ > longest) {
            return false;
        }
    }
    return true;
}

bool ring::is_blocked()
{
    if (is_idle()) {
        return false;
    }
    const steady::time_point now = steady::now();
    if (now - sent_at_ > blocked_after) {
        long_blocked_at_ = now;
    }
    is_blocked_ = now - long_blocked_at_ < remembered_for && now - sent_at_ > 2 * wait_;
    return is_blocked_;
}

std::unique_ptr<ring> ring_pool::take(engine_id engine)
{
    const std::lock_guard lock(mutex_);
    const auto found =
        std::ranges::find(spare_, engine, [](const auto& each) { return each->markers_.engine(); });
    if (found == spare_.end()) {
        return std::make_unique<ring>(engine, stats_, service_);
    }
    std::unique_ptr<ring> taken = std::move(*found);
    spare_.erase(found);
    return taken;
}

void ring_pool::give_back(std::unique_ptr<ring> used)
{
    used->sent_in_call_ = 0; // each user counts its own calls
    const std::lock_guard lock(mutex_);
    spare_.push_back(std::move(used));
}

bool ring_pool::drain()
{
    const std::lock_guard lock(mutex_);
    return std::ranges::all_of(spare_, [](const auto& each) {
        while (process_life::driver_usable() && !each->is_idle()) {
            if (steady::now() - each->sent_at_ > remembered_for) {
                return false;
            }
        }
        return true;
    });
}

} // namespace ucxze
