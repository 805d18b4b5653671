#pragma once

#include <algorithm>
#include <chrono>

namespace ucxze
{

using steady = std::chrono::steady_clock;

inline steady::duration from_seconds(double seconds)
{
    return std::chrono::duration_cast<steady::duration>(std::chrono::duration<double>(seconds));
}

// When to try again after a failure that may pass. Its owner's lock covers it.
class back_off
{
public:
    bool is_due() const { return failures_ == 0 || steady::now() >= retry_at_; }

    // The pause doubles from 8 ms, by default to 8 s, and is at least `shortest`.
    void note_failure(steady::duration shortest = {}, unsigned most_doublings = 10)
    {
        const auto pause = std::chrono::milliseconds(8 << std::min(failures_++, most_doublings));
        retry_at_ = steady::now() + std::max<steady::duration>(pause, shortest);
    }
    unsigned failures() const { return failures_; }

private:
    unsigned failures_ = 0;
    steady::time_point retry_at_;
};

} // namespace ucxze
