#include "base/engine/probes.h"

#include "base/engine/cpu_copy.h"
#include "base/util/log.h"
#include "base/util/random.h"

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

// Passes a probe's outcome on.
std::string logged(const std::string& subject, const device& gpu, std::string cause)
{
    ucs_debug("ucx-ze: the probe of %s on %s %s%s", subject.c_str(), gpu.name.c_str(),
              cause.empty() ? "passed" : "failed: ", cause.c_str());
    return cause;
}

} // namespace

probes::probes(const node& gpus, const probe_resources& shared)
    : shared_(shared), mappings_(gpus.devices().size()),
      pairs_(mappings_.size() * mappings_.size()), compressions_(mappings_.size())
{
    for (const device& gpu : gpus.devices()) {
        may_map_.push_back(is_mapping_allowed(gpu, gpus, shared.config));
    }
}

probe_result& probes::pair_of(const device& user, const device& owner)
{
    return pairs_[user.index * mappings_.size() + owner.index];
}

std::optional<bool> probes::ask_reaches(const device& user, const device& owner)
{
    return pair_of(user, owner).ask(shared_.service, [&] { reaches(user, owner); });
}

std::optional<compression> probes::ask_compression(const device& gpu)
{
    if (!gpu.may_compress) {
        return compression::none;
    }
    compression_result& known = compressions_[gpu.index];
    const std::optional<bool> has_run = known.ask(shared_.service, [&] { compression_of(gpu); });
    return has_run ? std::optional(known.found.load()) : std::nullopt;
}

std::optional<bool> probes::ask_can_map(const device& gpu)
{
    if (!may_map(gpu)) {
        return false;
    }
    return mappings_[gpu.index].ask(shared_.service, [&] { can_map(gpu); });
}

std::shared_ptr<const own_buffer> probes::allocate_test_buffer(const device& gpu)
{
    return std::make_shared<own_buffer>(shared_.memory,
                                        compression_of(gpu) == compression::none
                                            ? allocate_unpooled(gpu, probe_copy::bytes)
                                            : allocate_for_export(gpu, probe_copy::bytes));
}

bool probes::reaches(const device& user, const device& owner)
{
    probe_result& pair = pair_of(user, owner);
    const bool works = pair.decide(
        [&] { return logged("copies to and from " + owner.name, user, try_peer(user, owner)); });
    if (!works && pair.is_news()) {
        const auto [first, second] =
            std::minmax({&user, &owner}, [](auto* a, auto* b) { return a->index < b->index; });
        shared_.stats.fall_back(
            counter_id::fallback_peer,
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
    probe_result& mapping = mappings_[gpu.index];
    const bool works =
        mapping.decide([&] { return logged("a CPU mapping", gpu, try_mapping(gpu)); });
    if (!works && mapping.is_news()) {
        shared_.stats.fall_back(counter_id::fallback_cpu_map,
                                cpu_map_fallback(gpu.label(), mapping.cause()));
    }
    return works;
}

compression probes::compression_of(const device& gpu)
{
    if (!gpu.may_compress) {
        return compression::none;
    }
    compression_result& known = compressions_[gpu.index];
    const bool has_run = known.decide([&] {
        known.found = probe_compression(shared_, gpu);
        constexpr const char* findings[] = {"is not compressed",
                                            "is compressed, and exports say so",
                                            "may be compressed, and exports do not say"};
        ucs_debug("ucx-ze: memory of %s %s", gpu.name.c_str(),
                  findings[static_cast<size_t>(known.found.load())]);
        return std::string();
    });
    if (!has_run && known.is_news()) {
        shared_.stats.fall_back(
            counter_id::fallback_peer,
            format("ucx-ze: memory of %s is taken to be compressed, and so is relayed or staged "
                   "through the host, until a probe can run: %s",
                   gpu.label().c_str(), known.cause().c_str()));
    }
    return known.found;
}

std::string probes::try_peer(const device& user, const device& owner)
{
    if (user.driver != owner.driver) {
        return "they have different drivers";
    }
    ze_bool_t can_access = 0;
    check(ZE_RETRY(zeDeviceCanAccessPeer, user.handle, owner.handle, &can_access));
    if (can_access == 0) {
        return "the driver reports no peer access";
    }
    probe_copy test(shared_);
    std::byte* const near = test.keep(allocate_test_buffer(user))->address();
    const auto far = test.keep(allocate_test_buffer(owner));
    std::byte* const far_import =
        test.open(shared_.exports.export_allocation(far->memory()), &user);
    const uint64_t seed = random_word();

    test.write_pattern(user, near, seed);
    test.copy(user, far_import, near);
    const bool writes = test.holds_pattern(owner, far->address(), seed);
    test.write_pattern(owner, far->address(), ~seed);
    test.copy(user, near, far_import);
    return writes && test.holds_pattern(user, near, ~seed) ? ""
                                                           : "a test copy delivered wrong data";
}

std::string probes::try_mapping(const device& gpu)
{
    if (gpu.may_compress) {
        compression_of(gpu);
        const compression_result& known = compressions_[gpu.index];
        if (!known.has_passed()) {
            throw error(UCS_ERR_NO_RESOURCE, known.cause());
        }
        if (known.found != compression::none) {
            return "its memory may be compressed";
        }
    }
    probe_copy test(shared_);
    const auto target = test.keep(allocate_test_buffer(gpu));
    std::byte* const mapped =
        test.open(shared_.exports.export_allocation(target->memory()), nullptr);
    const uint64_t seed = random_word();

    test.write_pattern(gpu, target->address(), seed);
    if (!is_readable(mapped) || !is_readable(mapped + probe_copy::bytes - 1)) {
        return "the CPU cannot reach the device's memory";
    }
    std::vector<std::byte> seen(probe_copy::bytes);
    read_streaming(seen.data(), mapped, probe_copy::bytes);
    write_streaming(mapped, probe_copy::pattern(~seed).data(), probe_copy::bytes);
    return seen == probe_copy::pattern(seed) && test.holds_pattern(gpu, target->address(), ~seed)
               ? ""
               : "a mapping shows other data than an engine does, as compressed memory would";
}

} // namespace ucxze
