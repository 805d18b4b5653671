// The outcome of a probe, found on first use. A probe that could not be run, for want of memory
// say, is tried again, ever more rarely; one that saw wrong data is not. Any thread may call.
#pragma once

#include "base/util/clock.h"
#include "base/util/service_threads.h"

#include <atomic>
#include <optional>
#include <string>

namespace ucxze
{

class probe_result
{
public:
    // Runs `probe` unless the outcome is known, and so is not for a worker's progress. The probe
    // returns why the path is unusable, or nothing.
    template <typename Probe>
    bool decide(Probe probe)
    {
        const state known = state_.load(std::memory_order_acquire);
        return known == state::unknown ? run(probe) : known == state::passed;
    }

    // Never waits. Has `service` call `decision`, which is to call decide(), unless the outcome is
    // known. Empty while that is under way, for a second at most: after that it counts as failed
    // until it ends.
    template <typename Decision>
    std::optional<bool> ask(service_threads& service, Decision decision)
    {
        const state known = state_.load(std::memory_order_acquire);
        if (known != state::unknown && !is_requested_.load(std::memory_order_acquire)) {
            return known == state::passed;
        }
        return request(service, decision);
    }

    bool is_known() const { return state_ != state::unknown; }
    bool has_passed() const { return state_ == state::passed; }
    // What the probe returned or threw.
    std::string cause() const;
    // True for the first who asks.
    bool is_news() { return !was_told_.exchange(true); }

private:
    enum class state : uint8_t { unknown, passed, failed };

    bool run(const std::function<std::string()>& probe);
    std::optional<bool> request(service_threads& service, const std::function<void()>& decision);
    bool is_due() const;

    std::atomic<state> state_{state::unknown};
    std::atomic<bool> is_requested_{false};
    std::atomic<bool> was_told_{false};
    std::mutex running_; // held during a probe, and taken before mutex_
    mutable std::mutex mutex_;
    steady::time_point requested_at_;
    back_off retries_;
    std::string cause_;
};

} // namespace ucxze
