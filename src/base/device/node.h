// The drivers, devices and queue groups that this process can see. Constant once made, so any
// thread may read them.
#pragma once

#include "base/device/extensions.h"
#include "base/device/handle.h"

#include <ucs/sys/topo/base/topo.h>

#include <array>
#include <deque>
#include <optional>
#include <string>
#include <vector>

namespace ucxze
{

enum class engine_kind : uint8_t { compute, copy, link };
constexpr size_t engine_kind_count = 3;
const char* name_of(engine_kind kind);

struct queue_group {
    uint32_t ordinal;
    uint32_t queues;
};

struct ze_driver {
    unsigned index;
    ze_driver_handle_t handle;
    uint32_t version;
    context_owner context;
    // In driver 22.43, an immediate list that outgrows its first command buffer repeats old copies.
    bool has_sound_immediate_lists;
    // Of a region copy; zero if it cannot be trusted with any.
    size_t longest_pitch;

    // Extension functions bypass the loader, which may have wrapped the driver's own handles.
    ze_driver_handle_t native_handle;
    ze_context_handle_t native_context;
    // Newer than API 1.4, or extensions: null where the loader or the driver lacks them.
    ze_result_t (*put_ipc_handle)(ze_context_handle_t, ze_ipc_mem_handle_t);
    ze_result_t (*import_host_pointer)(ze_driver_handle_t, void*, size_t);
    ze_result_t (*release_host_pointer)(ze_driver_handle_t, void*);
    ze_result_t (*find_host_pointer)(ze_driver_handle_t, void*, void**);
    ze_result_t (*register_free_callback)(ze_context_handle_t, free_callback_description*, void*);
    ze_result_t (*map_to_host)(ze_context_handle_t, const void*, void**, void*);
};

using device_uuid = std::array<uint8_t, ZE_MAX_DEVICE_UUID_SIZE>;

// A card without tiles, a tile, or the root device over a card's tiles.
struct device {
    unsigned index = 0; // in node::devices(); means nothing to another process
    unsigned card = 0;  // equal for the tiles of a card, under FLAT and COMPOSITE alike
    const ze_driver* driver = nullptr;
    ze_device_handle_t handle = nullptr;
    std::string name; // GPU<card>[.<tile>]
    std::string model;
    uint32_t model_id = 0;
    device_uuid uuid{};
    std::optional<ucs_sys_bus_id_t> pci;
    double pci_bandwidth = 0; // bytes a second; zero if unknown
    ucs_sys_device_t sys_device = UCS_SYS_DEVICE_ID_UNKNOWN;
    int numa_node = -1;
    uint64_t memory_size = 0;
    bool is_root = false; // listed by the driver, as opposed to a sub-device
    bool is_integrated = false;
    bool spans_tiles = false;  // its allocations may lie on several tiles
    bool may_compress = false; // its allocations; only a probe tells whether it does
    // Its shared allocations have one copy here and one on the host, and move as a whole.
    bool migrates_shared_memory = false;
    std::array<std::optional<queue_group>, engine_kind_count> groups;

    const std::optional<queue_group>& group(engine_kind kind) const
    {
        return groups[static_cast<size_t>(kind)];
    }
    std::string pci_address() const;
    std::string label() const; // the name with the PCI address, for messages
};

std::string to_text(const device_uuid& uuid);

struct no_gpu : error {
    no_gpu() : error(UCS_ERR_NO_DEVICE, "Level Zero found no GPU") {}
};

class node
{
public:
    // Starts the driver, creates one context for each driver that has a GPU, and registers the
    // topology with UCX.
    node();
    node(const node&) = delete;
    node& operator=(const node&) = delete;

    // Starts the driver, but creates nothing and logs nothing.
    static bool has_gpu();

    const std::deque<ze_driver>& drivers() const { return drivers_; }
    const std::deque<device>& devices() const { return devices_; }
    // Every device that does not span tiles, in the driver's order.
    const std::vector<const device*>& tiles() const { return tiles_; }

    // The tile that a handle names or, for a root device, its first.
    const device* first_tile_of(ze_device_handle_t handle) const;
    const device* find(const device_uuid& uuid) const;
    const device* find(ucs_sys_device_t sys_device) const;

private:
    void add_driver(ze_driver_handle_t handle);
    void add_root(const ze_driver& driver, ze_device_handle_t handle);
    device& add_device(const ze_driver& driver, ze_device_handle_t handle);
    void name_and_register();

    std::deque<ze_driver> drivers_;
    std::deque<device> devices_;
    std::vector<const device*> tiles_;
    unsigned cards_ = 0;
};

} // namespace ucxze
