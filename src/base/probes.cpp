#include "base/probes.h"

#include "base/runtime.h"
#include "base/trial.h"

#include <algorithm>
#include <fstream>

namespace ucxze
{
namespace
{

// Data Center GPU Max: where MPICH maps device memory in production, and nothing is compressed.
bool is_proven_family(const device& gpu)
{
    const uint32_t id = gpu.model_id;
    return (id >= 0x0bd0 && id <= 0x0bdb) || id == 0x0b69 || id == 0x0b6e;
}

// Zero if unknown.
uint64_t largest_bar(const device& gpu)
{
    constexpr int bar_count = 6;
    std::ifstream bars("/sys/bus/pci/devices/" + gpu.pci_address() + "/resource");
    uint64_t largest = 0;
    uint64_t first = 0;
    uint64_t last = 0;
    uint64_t flags = 0;
    for (int i = 0; i < bar_count && bars >> std::hex >> first >> last >> flags; ++i) {
        largest = std::max(largest, last > first ? last - first + 1 : 0);
    }
    return largest;
}

bool is_mapping_allowed(const device& gpu, const node& gpus, const settings& config)
{
    if (config.cpu_map == UCS_NO || (config.cpu_map == UCS_AUTO && !is_proven_family(gpu))) {
        return false;
    }
    uint64_t card_memory = 0;
    for (const device* tile : gpus.tiles()) {
        card_memory += tile->card == gpu.card ? tile->memory_size : 0;
    }
    // Beyond a small BAR, an access is a bus error.
    const uint64_t bar = largest_bar(gpu);
    return bar == 0 || card_memory == 0 ? config.cpu_map == UCS_YES : bar >= card_memory;
}

} // namespace

bool verdict::decide(const std::function<std::string()>& probe)
{
    constexpr unsigned prompt_attempts = 3;
    const std::lock_guard lock(mutex_);
    if (state_ != state::unknown) {
        return state_ == state::passed;
    }
    if (attempts_ >= prompt_attempts && steady::now() < retry_at_) {
        return false;
    }
    const steady::time_point start = steady::now();
    try {
        cause_ = probe();
        state_ = cause_.empty() ? state::passed : state::failed;
    } catch (const error& failure) {
        cause_ = failure.what();
        // Longer each time, and so long that a probe which hangs takes a small share of the time.
        const auto pause = std::chrono::milliseconds(1 << std::min(++attempts_ + 2, 13U));
        retry_at_ = steady::now() + std::max<steady::duration>(pause, 20 * (steady::now() - start));
    }
    return cause_.empty();
}

std::string verdict::cause() const
{
    const std::lock_guard lock(mutex_);
    return cause_;
}

probes::probes(runtime& host, const node& gpus)
    : host_(host), mappings_(gpus.devices().size()), pairs_(mappings_.size() * mappings_.size()),
      compressions_(mappings_.size())
{
    for (const device& gpu : gpus.devices()) {
        may_map_.push_back(is_mapping_allowed(gpu, gpus, host.config));
    }
}

bool probes::reaches(const device& user, const device& owner)
{
    verdict& pair = pairs_[user.index * mappings_.size() + owner.index];
    const bool works = pair.holds([&] { return try_peer(user, owner); });
    if (!works && pair.is_news()) {
        const auto [first, second] =
            std::minmax({&user, &owner}, [](auto* a, auto* b) { return a->index < b->index; });
        host_.stats.fall_back(
            event::fallback_peer,
            format("ucx-ze: copies between %s and %s are staged through the host: %s; direct "
                   "copies need PCIe peer-to-peer (check the IOMMU and ACS) or a fabric link",
                   first->label().c_str(), second->label().c_str(), pair.cause().c_str()));
    }
    return works;
}

bool probes::can_map(const device& gpu)
{
    if (!may_map(gpu)) {
        return false;
    }
    verdict& mapping = mappings_[gpu.index];
    const bool works = mapping.holds([&] { return try_mapping(gpu); });
    if (!works && mapping.is_news()) {
        host_.stats.fall_back(event::fallback_cpu_map,
                              cpu_map_fallback(gpu.label(), mapping.cause()));
    }
    return works;
}

compression probes::compression_of(const device& gpu)
{
    if (!gpu.may_compress) {
        return compression::none;
    }
    compression_verdict& known = compressions_[gpu.index];
    const bool has_run = known.holds([&] {
        known.found = probe_compression(host_, gpu);
        return std::string();
    });
    if (!has_run && known.is_news()) {
        host_.stats.fall_back(
            event::fallback_peer,
            format("ucx-ze: memory of %s is taken to be compressed, and so is relayed or staged "
                   "through the host, until a probe can run: %s",
                   gpu.label().c_str(), known.cause().c_str()));
    }
    return known.found;
}

std::string probes::try_peer(const device& user, const device& owner)
{
    if (user.home != owner.home) {
        return "they have different drivers";
    }
    ze_bool_t can_access = 0;
    check(ZE_PERSIST(zeDeviceCanAccessPeer, user.handle, owner.handle, &can_access));
    if (can_access == 0) {
        return "the driver reports no peer access";
    }
    trial test(host_);
    std::byte* const near = test.allocate(user)->address();
    const auto far = test.allocate(owner);
    std::byte* const far_alias = test.open(host_.buffers.export_allocation(far->memory()), &user);
    const uint64_t seed = random_word();

    test.write_pattern(user, near, seed);
    test.copy(user, far_alias, near);
    const bool writes = test.holds_pattern(owner, far->address(), seed);
    test.write_pattern(owner, far->address(), ~seed);
    test.copy(user, near, far_alias);
    return writes && test.holds_pattern(user, near, ~seed) ? ""
                                                           : "a test copy delivered wrong data";
}

std::string probes::try_mapping(const device& gpu)
{
    if (compression_of(gpu) != compression::none) {
        if (const verdict& probe = compressions_[gpu.index]; !probe.has_passed()) {
            throw error(UCS_ERR_NO_RESOURCE, probe.cause());
        }
        return "its memory may be compressed";
    }
    trial test(host_);
    const auto target = test.allocate(gpu);
    std::byte* const mapped = test.open(host_.buffers.export_allocation(target->memory()), nullptr);
    const uint64_t seed = random_word();

    test.write_pattern(gpu, target->address(), seed);
    if (!is_readable(mapped) || !is_readable(mapped + trial::bytes - 1)) {
        return "the CPU cannot reach the device's memory";
    }
    std::vector<std::byte> seen(trial::bytes);
    read_streaming(seen.data(), mapped, trial::bytes);
    write_streaming(mapped, trial::pattern(~seed).data(), trial::bytes);
    return seen == trial::pattern(seed) && test.holds_pattern(gpu, target->address(), ~seed)
               ? ""
               : "a mapping shows other data than an engine does, as compressed memory would";
}

} // namespace ucxze
