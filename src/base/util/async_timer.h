// A one-shot timer on UCS's async thread, which all of UCX shares: what it calls must be quick.
// UCS's own timers have millisecond steps and cannot be re-armed from any thread without a lock.
#pragma once

#include "base/util/clock.h"
#include "base/util/file_descriptor.h"

#include <functional>
#include <mutex>

namespace ucxze
{

class async_timer
{
public:
    explicit async_timer(std::function<void()> on_expiry);
    async_timer(const async_timer&) = delete;
    async_timer& operator=(const async_timer&) = delete;
    ~async_timer() { stop(); }

    // From any thread. After stop(), it has no effect.
    void fire_after(steady::duration delay) const;
    // Waits for a call under way, so no lock that `on_expiry` takes may be held.
    void stop();

private:
    void expire();

    const file_descriptor fd_;
    const std::function<void()> on_expiry_;
    std::mutex running_;
    bool is_stopped_ = false;
};

} // namespace ucxze
