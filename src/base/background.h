// Work on UCS's async thread, which runs whether or not a worker is progressed.
#pragma once

#include "base/handle.h"

#include <chrono>
#include <functional>

namespace ucxze
{

using steady = std::chrono::steady_clock;

inline steady::duration from_seconds(double seconds)
{
    return std::chrono::duration_cast<steady::duration>(std::chrono::duration<double>(seconds));
}

// Calls a function whenever an fd is readable. Destruction waits for a call under way, so it must
// not happen under a lock that the function takes.
class background_handler
{
public:
    background_handler(int fd, std::function<void()> on_readable);
    background_handler(const background_handler&) = delete;
    background_handler& operator=(const background_handler&) = delete;
    ~background_handler();

private:
    int fd_;
    std::function<void()> on_readable_;
};

// UCS's own timers have millisecond steps and cannot be re-armed from any thread without a lock.
class background_timer
{
public:
    explicit background_timer(std::function<void()> on_expiry);

    void fire_after(steady::duration delay) const;

private:
    file_descriptor fd_;
    background_handler handler_;
};

} // namespace ucxze
