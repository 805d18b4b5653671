// What a device will be called, and where it is, without starting the driver. Any thread may call.
#pragma once

#include <ucs/sys/topo/base/topo.h>

#include <filesystem>
#include <optional>
#include <string>

namespace ucxze
{

struct expected_gpu {
    std::string name;
    std::optional<ucs_sys_bus_id_t> pci; // empty if sysfs shows no such GPU
    unsigned tile = 0;                   // among the visible ones of its card
};

// For the tile with that number, by sysfs and by ZE_AFFINITY_MASK as it is now.
expected_gpu expect_gpu(unsigned ordinal, const std::filesystem::path& drm = "/sys/class/drm");

// Registers it with UCX. Where UCX cannot tell a card's tiles apart, they share one.
ucs_sys_device_t system_device_of(const ucs_sys_bus_id_t& pci, unsigned tile);

} // namespace ucxze
