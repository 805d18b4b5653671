// What is known only by trying: which cards reach each other, whose memory is compressed, and
// whose the CPU may map. Any thread may call.
#pragma once

#include "base/engine/compression_probe.h"
#include "base/engine/probe_result.h"

namespace ucxze
{

class probes
{
public:
    probes(const node& gpus, const probe_resources& shared);

    // Whether settings and hardware allow a CPU mapping, before any probe.
    bool may_map(const device& gpu) const { return may_map_[gpu.index]; }

    // These never wait: they start the probe on a service thread, and are empty while its outcome
    // is worth waiting for.
    std::optional<bool> ask_reaches(const device& user, const device& owner);
    std::optional<compression> ask_compression(const device& gpu);
    std::optional<bool> ask_can_map(const device& gpu);

    // These run the probe, and so are for our own threads and for tools.
    // Whether the engines of `user` can read and write memory of `owner`, on another card.
    bool reaches(const device& user, const device& owner);
    // `hidden` while the probe cannot be run.
    compression compression_of(const device& gpu);
    bool can_map(const device& gpu);

    // For a probe_copy of another's.
    const probe_resources& resources() const { return shared_; }
    // Device memory that other cards and processes should see as it is: an application's kind where
    // the device compresses nothing, and otherwise plain memory. May run a probe.
    std::shared_ptr<const own_buffer> allocate_test_buffer(const device& gpu);

private:
    struct compression_result : probe_result {
        std::atomic<compression> found{compression::hidden};
    };

    probe_result& pair_of(const device& user, const device& owner);
    std::string try_peer(const device& user, const device& owner);
    std::string try_mapping(const device& gpu);

    const probe_resources shared_;
    std::vector<bool> may_map_;
    std::vector<probe_result> mappings_;
    std::vector<probe_result> pairs_;
    std::vector<compression_result> compressions_;
};

} // namespace ucxze
