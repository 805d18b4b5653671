// Device queries.
#include "devices.h"

#include "kernels.h"
#include "tables.h"

#include <cstdio>

namespace zesim
{
namespace
{

constexpr uint32_t intel = 0x8086;
constexpr uint32_t first_bus = 0x10;
constexpr size_t uuid_bus = 8;
constexpr size_t uuid_tile = 15;

ze_device_uuid_t uuid_of(const location& place)
{
    const uint16_t ids[] = {intel, static_cast<uint16_t>(config().machine.pci_id)};
    ze_device_uuid_t uuid{};
    std::memcpy(uuid.id, ids, sizeof ids);
    uuid.id[uuid_bus] = first_bus + place.card;
    uuid.id[uuid_tile] = config().machine.tiles > 1 ? place.tile + 1 : 0;
    return uuid;
}

void list(const std::vector<device*>& devices, uint32_t* count, ze_device_handle_t* handles)
{
    enumerate(devices.size(), count, handles,
              [&](auto& handle, size_t i) { handle = devices[i]->handle(); });
}

void get_devices(ze_driver_handle_t owner, uint32_t* count, ze_device_handle_t* handles)
{
    list(driver::of(owner).devices, count, handles);
}

void get_subdevices(ze_device_handle_t parent, uint32_t* count, ze_device_handle_t* handles)
{
    list(device::of(parent).subdevices, count, handles);
}

void get_root(ze_device_handle_t tile, ze_device_handle_t* handle)
{
    device* root = device::of(tile).root;
    given(handle) = root != nullptr ? root->handle() : nullptr;
}

void get_properties(ze_device_handle_t handle, ze_device_properties_t* properties)
{
    const device& self = device::of(handle);
    const profile& machine = config().machine;
    ze_device_properties_t& p = given(properties);
    std::memset(&p.type, 0, sizeof p - offsetof(ze_device_properties_t, type));
    p.type = ZE_DEVICE_TYPE_GPU;
    p.vendorId = intel;
    p.deviceId = machine.pci_id;
    p.flags = (machine.integrated ? ZE_DEVICE_PROPERTY_FLAG_INTEGRATED : 0) |
              (self.root != nullptr ? ZE_DEVICE_PROPERTY_FLAG_SUBDEVICE : 0);
    p.subdeviceId = self.root != nullptr ? self.place.tile : 0;
    p.maxMemAllocSize = mode().capacity;
    p.uuid = uuid_of(self.place);
    std::snprintf(p.name, sizeof p.name, "%s", machine.name.c_str());
    struct ip_version : ze_base_properties_t {
        uint32_t version;
    };
    if (auto* ip = find_extension<ip_version>(p.pNext, 0x1000f)) {
        ip->version = machine.architecture << 22;
    }
}

void get_groups(ze_device_handle_t handle, uint32_t* count,
                ze_command_queue_group_properties_t* items)
{
    const auto groups = device::of(handle).groups();
    enumerate(groups.size(), count, items, [&](auto& item, size_t i) {
        item.flags = ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COPY;
        if (groups[i].kind == engine_kind::compute) {
            item.flags |= ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COMPUTE;
        }
        item.maxMemoryFillPatternSize = max_pattern_size(groups[i].kind);
        item.numQueues = groups[i].queues;
    });
}

void get_memories(ze_device_handle_t handle, uint32_t* count, ze_device_memory_properties_t* items)
{
    const size_t tiles = std::max<size_t>(device::of(handle).subdevices.size(), 1);
    enumerate(1, count, items, [&](auto& item, size_t) {
        item.flags = 0;
        item.maxClockRate = 0;
        item.maxBusWidth = 64;
        item.totalSize = mode().capacity * tiles;
        std::snprintf(item.name, sizeof item.name, "%s",
                      config().machine.tiles > 1 ? "HBM" : "DDR");
    });
}

void get_memory_access(ze_device_handle_t, ze_device_memory_access_properties_t* properties)
{
    given(properties).hostAllocCapabilities = ZE_MEMORY_ACCESS_CAP_FLAG_RW;
    properties->deviceAllocCapabilities = ZE_MEMORY_ACCESS_CAP_FLAG_RW;
    const bool is_concurrent = !config().machine.migrates && !config().machine.integrated;
    properties->sharedSingleDeviceAllocCapabilities =
        ZE_MEMORY_ACCESS_CAP_FLAG_RW | (is_concurrent ? ZE_MEMORY_ACCESS_CAP_FLAG_CONCURRENT : 0);
    properties->sharedCrossDeviceAllocCapabilities = 0;
    properties->sharedSystemAllocCapabilities = 0;
}

void get_external_memory(ze_device_handle_t, ze_device_external_memory_properties_t* properties)
{
    given(properties).memoryAllocationImportTypes = ZE_EXTERNAL_MEMORY_TYPE_FLAG_DMA_BUF;
    properties->memoryAllocationExportTypes = ZE_EXTERNAL_MEMORY_TYPE_FLAG_DMA_BUF;
    properties->imageImportTypes = 0;
    properties->imageExportTypes = 0;
}

void can_access_peer(ze_device_handle_t handle, ze_device_handle_t peer_handle, ze_bool_t* can)
{
    const device& self = device::of(handle);
    const device& peer = device::of(peer_handle);
    given(can) = self.owner == peer.owner &&
                 access_between(self.place.card, peer.place.card) != peer_access::refused;
}

void get_p2p(ze_device_handle_t self, ze_device_handle_t peer, ze_device_p2p_properties_t* p2p)
{
    ze_bool_t can = 0;
    can_access_peer(self, peer, &can);
    given(p2p).flags = can != 0 ? ZE_DEVICE_P2P_PROPERTY_FLAG_ACCESS : 0;
}

ze_result_t get_status(ze_device_handle_t handle)
{
    return is_lost(device::of(handle).place.card) || mode().others_hang
               ? ZE_RESULT_ERROR_DEVICE_LOST
               : ZE_RESULT_SUCCESS;
}

void get_pci(ze_device_handle_t handle, ze_pci_ext_properties_t* properties)
{
    require(!mode().fail_pci, ZE_RESULT_ERROR_UNINITIALIZED);
    given(properties).address = {0, first_bus + device::of(handle).place.card, 0, 0};
    properties->maxSpeed = config().machine.link;
}

} // namespace

std::span<const queue_group> device::groups() const
{
    // Link engines, which come last, belong to a tile.
    const std::span all(config().machine.groups);
    const bool hide_link = place.tile < 0 && all.back().kind == engine_kind::link;
    return all.first(all.size() - (hide_link ? 1 : 0));
}

location locate(const ze_device_uuid_t& uuid)
{
    return {static_cast<int>(uuid.id[uuid_bus] - first_bus),
            config().machine.tiles > 1 ? uuid.id[uuid_tile] - 1 : 0};
}

void fill(ze_device_dditable_t& table, ze_api_version_t version)
{
    table.pfnGet = entry<get_devices>("zeDeviceGet");
    table.pfnGetSubDevices = entry<get_subdevices>("zeDeviceGetSubDevices");
    table.pfnGetProperties = entry<get_properties>("zeDeviceGetProperties");
    table.pfnGetCommandQueueGroupProperties =
        entry<get_groups>("zeDeviceGetCommandQueueGroupProperties");
    table.pfnGetMemoryProperties = entry<get_memories>("zeDeviceGetMemoryProperties");
    table.pfnGetMemoryAccessProperties =
        entry<get_memory_access>("zeDeviceGetMemoryAccessProperties");
    table.pfnGetExternalMemoryProperties =
        entry<get_external_memory>("zeDeviceGetExternalMemoryProperties");
    table.pfnGetModuleProperties = entry<get_module_properties>("zeDeviceGetModuleProperties");
    table.pfnGetP2PProperties = entry<get_p2p>("zeDeviceGetP2PProperties");
    table.pfnCanAccessPeer = entry<can_access_peer>("zeDeviceCanAccessPeer");
    table.pfnGetStatus = entry<get_status>("zeDeviceGetStatus");
    table.pfnPciGetPropertiesExt = entry<get_pci>("zeDevicePciGetPropertiesExt");
    set_newer(table, 18, version, 7, entry<get_root>("zeDeviceGetRootDevice"));
}

} // namespace zesim
