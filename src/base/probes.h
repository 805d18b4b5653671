// What is known only by trying: which cards reach each other, whose memory is compressed, and
// whose the CPU may map.
#pragma once

#include "base/background.h"
#include "base/compression_probe.h"
#include "base/memory_map.h"

#include <atomic>
#include <functional>
#include <mutex>

namespace ucxze
{

// The outcome of a probe, found on first use. A probe that could not be run, for want of memory
// say, is tried again, ever more rarely; one that saw wrong data is not.
class verdict
{
public:
    // `probe` returns why the path is unusable, or nothing.
    template <typename Probe>
    bool holds(Probe probe)
    {
        const state known = state_.load(std::memory_order_acquire);
        return known == state::unknown ? decide(probe) : known == state::passed;
    }

    bool has_passed() const { return state_ == state::passed; }
    // What the probe returned or threw.
    std::string cause() const;
    // True for the first who asks.
    bool is_news()
    {
        return !was_told_.load(std::memory_order_relaxed) && !was_told_.exchange(true);
    }

private:
    enum class state : uint8_t { unknown, passed, failed };

    bool decide(const std::function<std::string()>& probe);

    std::atomic<state> state_{state::unknown};
    std::atomic<bool> was_told_{false};
    mutable std::mutex mutex_;
    unsigned attempts_ = 0;
    steady::time_point retry_at_;
    std::string cause_;
};

class probes
{
public:
    probes(runtime& host, const node& gpus);

    // Whether the engines of `user` can read and write memory of `owner`, on another card.
    bool reaches(const device& user, const device& owner);

    // `hidden` while the probe cannot be run.
    compression compression_of(const device& gpu);
    // Whether device memory shows its bytes to other cards, the CPU and network cards.
    bool is_plain(const allocation& memory)
    {
        return memory.is_born_plain() || compression_of(*memory.where.owner) == compression::none;
    }

    // Whether settings and hardware allow it, before any probe.
    bool may_map(const device& gpu) const { return may_map_[gpu.index]; }
    bool can_map(const device& gpu);

private:
    std::string try_peer(const device& user, const device& owner);
    std::string try_mapping(const device& gpu);

    runtime& host_;
    std::vector<bool> may_map_;
    std::vector<verdict> mappings_;
    std::vector<verdict> pairs_;
    struct compression_verdict : verdict {
        std::atomic<compression> found{compression::hidden};
    };
    std::vector<compression_verdict> compressions_;
};

} // namespace ucxze
