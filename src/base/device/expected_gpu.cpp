#include "base/device/expected_gpu.h"

#include "base/util/error.h"

#include <algorithm>
#include <fstream>
#include <map>
#include <set>
#include <sstream>
#include <vector>

namespace ucxze
{
namespace
{

struct tile_place {
    unsigned card;
    unsigned tile;
    std::string pci;
};

// In the order of their PCI addresses, as the driver has them.
std::vector<tile_place> intel_tiles(const std::filesystem::path& drm)
{
    std::error_code ignored;
    std::map<std::string, unsigned> tile_counts;
    for (const std::filesystem::path& card : std::filesystem::directory_iterator(drm, ignored)) {
        std::string vendor;
        std::ifstream(card / "device/vendor") >> vendor;
        if (vendor == "0x8086" && card.filename().string().starts_with("card")) {
            // As xe and i915 show it. An integrated GPU's second gt is its media engine.
            const bool has_second =
                exists(card / "device/tile1", ignored) ||
                (exists(card / "gt/gt1", ignored) && exists(card / "lmem_total_bytes", ignored));
            tile_counts[canonical(card / "device", ignored).filename()] = has_second ? 2 : 1;
        }
    }
    std::vector<tile_place> tiles;
    unsigned card = 0;
    for (const auto& [pci, count] : tile_counts) {
        for (unsigned tile = 0; tile < count; ++tile) {
            tiles.push_back({card, tile, pci});
        }
        ++card;
    }
    return tiles;
}

std::string variable(const char* name)
{
    const char* const value = std::getenv(name);
    return value != nullptr ? value : "";
}

// A mask counts tiles, except under COMPOSITE, where it names cards, and their tiles after a dot.
std::vector<tile_place> visible_among(const std::vector<tile_place>& tiles)
{
    std::set<std::string> mask;
    std::istringstream list(variable("ZE_AFFINITY_MASK"));
    for (std::string entry; std::getline(list, entry, ',');) {
        mask.insert(entry);
    }
    const bool names_cards = variable("ZE_FLAT_DEVICE_HIERARCHY") == "COMPOSITE";
    std::vector<tile_place> visible;
    for (unsigned index = 0; index < tiles.size(); ++index) {
        const tile_place& each = tiles[index];
        if (mask.empty() || mask.contains(std::to_string(names_cards ? each.card : index)) ||
            (names_cards && mask.contains(format("%u.%u", each.card, each.tile)))) {
            visible.push_back(each);
        }
    }
    return visible;
}

} // namespace

expected_gpu expect_gpu(unsigned ordinal, const std::filesystem::path& drm)
{
    const std::vector<tile_place> tiles = visible_among(intel_tiles(drm));
    ucs_sys_bus_id_t pci{};
    if (ordinal >= tiles.size() ||
        std::sscanf(tiles[ordinal].pci.c_str(), "%hx:%hhx:%hhx.%hhx", &pci.domain, &pci.bus,
                    &pci.slot, &pci.function) != 4) {
        return {format("GPU%u", ordinal), std::nullopt};
    }
    std::set<unsigned> cards;
    for (unsigned index = 0; index <= ordinal; ++index) {
        cards.insert(tiles[index].card);
    }
    const unsigned own_card = tiles[ordinal].card;
    const auto tile = static_cast<unsigned>(
        std::ranges::count(tiles.begin(), tiles.begin() + ordinal, own_card, &tile_place::card));
    const bool is_tile = std::ranges::count(tiles, own_card, &tile_place::card) > 1;
    return {format(is_tile ? "GPU%zu.%u" : "GPU%zu", cards.size() - 1, tile), pci, tile};
}

ucs_sys_device_t system_device_of(const ucs_sys_bus_id_t& pci, unsigned tile)
{
    ucs_sys_device_t found = UCS_SYS_DEVICE_ID_UNKNOWN;
    [&](const auto* card) {
        if constexpr (requires {
                          ucs_topo_find_device_by_bus_id_and_user_value(card, tile, &found);
                      }) {
            ucs_topo_find_device_by_bus_id_and_user_value(card, tile, &found);
        } else {
            ucs_topo_find_device_by_bus_id(card, &found);
        }
    }(&pci);
    return found;
}

} // namespace ucxze
