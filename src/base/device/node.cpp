#include "base/device/node.h"

#include "base/device/driver_start.h"
#include "base/device/expected_gpu.h"
#include "base/util/log.h"

#include <dlfcn.h>
#include <level_zero/loader/ze_loader.h>

#include <algorithm>
#include <cstring>

namespace ucxze
{
namespace
{

// Level Zero's two-call enumeration. `query(count, items)` gives a driver_result.
template <typename Item, typename Query>
std::vector<Item> enumerate(Query query, const Item& blank = {})
{
    uint32_t count = 0;
    check(retry_once([&] { return query(&count, nullptr); }));
    std::vector<Item> items(count, blank);
    if (count > 0) {
        check(retry_once([&] { return query(&count, items.data()); }));
    }
    return items;
}

ze_device_properties_t properties_of(ze_device_handle_t handle, void* extension = nullptr)
{
    ze_device_properties_t properties{};
    properties.pNext = extension;
    properties.stype = ZE_STRUCTURE_TYPE_DEVICE_PROPERTIES;
    check(ZE_RETRY(zeDeviceGetProperties, handle, &properties));
    return properties;
}

std::vector<ze_driver_handle_t> all_drivers()
{
    if (!process_life::driver_usable() || !driver_start::has_loader() ||
        ZE_RETRY(zeInit, ZE_INIT_FLAG_GPU_ONLY).failed()) {
        return {};
    }
    driver_start::watch();
    return enumerate<ze_driver_handle_t>(
        [](uint32_t* count, auto items) { return ZE_CALL(zeDriverGet, count, items); });
}

std::vector<ze_device_handle_t> gpus_of(ze_driver_handle_t driver)
{
    auto devices = enumerate<ze_device_handle_t>(
        [&](uint32_t* count, auto items) { return ZE_CALL(zeDeviceGet, driver, count, items); });
    std::erase_if(devices,
                  [](auto handle) { return properties_of(handle).type != ZE_DEVICE_TYPE_GPU; });
    return devices;
}

template <typename Function>
void find_extension(ze_driver_handle_t driver, const char* name, Function& function)
{
    void* address = nullptr;
    if (!ZE_RETRY(zeDriverGetExtensionFunctionAddress, driver, name, &address).failed()) {
        function = reinterpret_cast<Function>(address);
    }
}

template <typename Handle>
Handle native_handle_of(zel_handle_type_t type, Handle handle)
{
    void* native = nullptr;
    const bool is_wrapped = zelLoaderTranslateHandle(type, handle, &native) == ZE_RESULT_SUCCESS;
    return is_wrapped ? static_cast<Handle>(native) : handle;
}

bool has_concurrent_shared_memory(ze_device_handle_t handle)
{
    ze_device_memory_access_properties_t access{};
    access.stype = ZE_STRUCTURE_TYPE_DEVICE_MEMORY_ACCESS_PROPERTIES;
    check(ZE_RETRY(zeDeviceGetMemoryAccessProperties, handle, &access));
    return (access.sharedSingleDeviceAllocCapabilities & ZE_MEMORY_ACCESS_CAP_FLAG_CONCURRENT) != 0;
}

void read_queue_groups(device& gpu)
{
    ze_command_queue_group_properties_t blank{};
    blank.stype = ZE_STRUCTURE_TYPE_COMMAND_QUEUE_GROUP_PROPERTIES;
    const auto groups = enumerate(
        [&](uint32_t* count, auto items) {
            return ZE_CALL(zeDeviceGetCommandQueueGroupProperties, gpu.handle, count, items);
        },
        blank);
    for (uint32_t ordinal = 0; ordinal < groups.size(); ++ordinal) {
        const auto& group = groups[ordinal];
        if ((group.flags & ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COPY) == 0 ||
            group.numQueues == 0) {
            continue;
        }
        // The driver lists the main copy engine before the link copy engines.
        engine_kind kind = gpu.group(engine_kind::copy) ? engine_kind::link : engine_kind::copy;
        if ((group.flags & ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COMPUTE) != 0) {
            kind = engine_kind::compute;
        }
        if (!gpu.group(kind)) {
            gpu.groups[static_cast<size_t>(kind)] = queue_group{ordinal, group.numQueues};
        }
    }
    if (!gpu.group(engine_kind::compute) && !gpu.group(engine_kind::copy)) {
        throw error(UCS_ERR_NO_DEVICE, gpu.model + " has no queue group that can copy");
    }
}

// Both of these may be missing on a virtual machine, where the device works all the same.
void read_pci_and_memory(device& gpu)
{
    ze_pci_ext_properties_t pci{};
    pci.stype = ZE_STRUCTURE_TYPE_PCI_EXT_PROPERTIES;
    if (!ZE_RETRY(zeDevicePciGetPropertiesExt, gpu.handle, &pci).failed()) {
        gpu.pci = ucs_sys_bus_id_t{
            static_cast<uint16_t>(pci.address.domain), static_cast<uint8_t>(pci.address.bus),
            static_cast<uint8_t>(pci.address.device), static_cast<uint8_t>(pci.address.function)};
        gpu.pci_bandwidth = static_cast<double>(std::max<int64_t>(pci.maxSpeed.maxBandwidth, 0));
    }
    ze_device_memory_properties_t memory{};
    memory.stype = ZE_STRUCTURE_TYPE_DEVICE_MEMORY_PROPERTIES;
    uint32_t count = 1;
    if (!ZE_RETRY(zeDeviceGetMemoryProperties, gpu.handle, &count, &memory).failed()) {
        gpu.memory_size = memory.totalSize;
    }
}

} // namespace

const char* name_of(engine_kind kind)
{
    constexpr const char* names[] = {"compute", "copy", "link"};
    return names[static_cast<size_t>(kind)];
}

std::string device::pci_address() const
{
    return pci ? format("%04x:%02x:%02x.%x", pci->domain, pci->bus, pci->slot, pci->function)
               : "unknown";
}

std::string device::label() const
{
    return pci ? name + " (" + pci_address() + ")" : name;
}

std::string to_text(const device_uuid& uuid)
{
    std::string text;
    for (size_t i = 0; i < uuid.size(); ++i) {
        text += format(i >= 4 && i <= 10 && i % 2 == 0 ? "-%02x" : "%02x", uuid[i]);
    }
    return text;
}

bool node::has_gpu()
{
    return std::ranges::any_of(all_drivers(), [](auto driver) { return !gpus_of(driver).empty(); });
}

node::node()
{
    for (ze_driver_handle_t handle : all_drivers()) {
        add_driver(handle);
    }
    if (devices_.empty()) {
        throw no_gpu();
    }
    name_and_register();
}

void node::add_driver(ze_driver_handle_t handle)
{
    const std::vector<ze_device_handle_t> gpus = gpus_of(handle);
    if (gpus.empty()) {
        return;
    }
    ze_driver& driver = drivers_.emplace_back();
    driver.index = drivers_.size() - 1;
    driver.handle = handle;

    ze_driver_properties_t properties{};
    properties.stype = ZE_STRUCTURE_TYPE_DRIVER_PROPERTIES;
    check(ZE_RETRY(zeDriverGetProperties, handle, &properties));
    driver.version = properties.driverVersion;
    // 1.3.27000 is from mid-2023, when Intel's own runtimes made immediate lists their default.
    driver.has_sound_immediate_lists = driver.version >= 0x01030000 + 27000;
    // Until that spring, a region copy ignored its offset in the allocation. Until spring 2026, it
    // did not check that a pitch fits the copy engine's 18 bits.
    driver.longest_pitch = !driver.has_sound_immediate_lists     ? 0
                           : driver.version < 0x01030000 + 38308 ? (1 << 18) - 1
                                                                 : INT32_MAX;

    const ze_context_desc_t description{ZE_STRUCTURE_TYPE_CONTEXT_DESC, nullptr, 0};
    ze_context_handle_t context = nullptr;
    check(ZE_RETRY(zeContextCreate, handle, &description, &context));
    driver.context = context_owner(context);

    driver.native_handle = native_handle_of(ZEL_HANDLE_DRIVER, handle);
    driver.native_context = native_handle_of(ZEL_HANDLE_CONTEXT, context);
    driver.put_ipc_handle =
        reinterpret_cast<decltype(driver.put_ipc_handle)>(dlsym(RTLD_DEFAULT, "zeMemPutIpcHandle"));
    find_extension(handle, "zexMemFreeRegisterCallbackExt", driver.register_free_callback);
    find_extension(handle, "zeIntelMemMapDeviceMemToHost", driver.map_to_host);
    find_extension(handle, "zexDriverImportExternalPointer", driver.import_host_pointer);
    find_extension(handle, "zexDriverReleaseImportedPointer", driver.release_host_pointer);
    find_extension(handle, "zexDriverGetHostPointerBaseAddress", driver.find_host_pointer);

    for (ze_device_handle_t gpu : gpus) {
        add_root(driver, gpu);
    }
}

void node::add_root(const ze_driver& driver, ze_device_handle_t handle)
{
    device& root = add_device(driver, handle);
    root.is_root = true;
    // Under FLAT, the tiles of a card are root devices with one PCI address.
    const auto sibling = std::ranges::find_if(devices_, [&](const device& other) {
        return root.pci && other.pci_address() == root.pci_address();
    });
    root.card = sibling != devices_.end() && &*sibling != &root ? sibling->card : cards_++;

    const auto tiles = enumerate<ze_device_handle_t>([&](uint32_t* count, auto items) {
        return ZE_CALL(zeDeviceGetSubDevices, handle, count, items);
    });
    root.spans_tiles = !tiles.empty();
    for (ze_device_handle_t tile_handle : tiles) {
        device& tile = add_device(driver, tile_handle);
        tile.card = root.card;
        tile.pci = root.pci;
    }
}

device& node::add_device(const ze_driver& driver, ze_device_handle_t handle)
{
    constexpr unsigned xe2 = 20;
    ip_version_properties ip;
    const ze_device_properties_t properties = properties_of(handle, &ip);
    device& gpu = devices_.emplace_back();
    gpu.index = devices_.size() - 1;
    gpu.driver = &driver;
    gpu.handle = handle;
    gpu.model.assign(properties.name, strnlen(properties.name, sizeof(properties.name)));
    gpu.model_id = properties.deviceId;
    std::ranges::copy(properties.uuid.id, gpu.uuid.begin());
    gpu.may_compress = ip.architecture() >= xe2;
    gpu.is_integrated = (properties.flags & ZE_DEVICE_PROPERTY_FLAG_INTEGRATED) != 0;
    gpu.migrates_shared_memory = !gpu.is_integrated && !has_concurrent_shared_memory(handle);
    read_queue_groups(gpu);
    read_pci_and_memory(gpu);
    return gpu;
}

void node::name_and_register()
{
    // Above the name that UCX derives from sysfs.
    constexpr unsigned name_priority = 10;
    std::vector<unsigned> tile_counts(cards_);
    for (const device& gpu : devices_) {
        tile_counts[gpu.card] += gpu.spans_tiles ? 0 : 1;
    }
    std::vector<unsigned> next_tile(cards_);
    for (device& gpu : devices_) {
        // A root over tiles shares the system device of its first tile, which follows it.
        const unsigned tile = gpu.spans_tiles ? 0 : next_tile[gpu.card]++;
        const bool is_tile = !gpu.spans_tiles && tile_counts[gpu.card] > 1;
        gpu.name = is_tile ? format("GPU%u.%u", gpu.card, tile) : format("GPU%u", gpu.card);
        gpu.sys_device = gpu.pci ? system_device_of(*gpu.pci, tile) : UCS_SYS_DEVICE_ID_UNKNOWN;
        if (gpu.sys_device != UCS_SYS_DEVICE_ID_UNKNOWN) {
            gpu.numa_node = ucs_topo_sys_device_get_numa_node(gpu.sys_device);
            if (!gpu.spans_tiles) {
                ucs_topo_sys_device_set_name(gpu.sys_device, gpu.name.c_str(), name_priority);
            }
        }
        if (!gpu.spans_tiles) {
            tiles_.push_back(&gpu);
        }
        ucs_debug("ucx-ze: %s is %s of driver 0x%x, on NUMA node %d, with %s%s%s",
                  gpu.label().c_str(), gpu.model.c_str(), gpu.driver->version, gpu.numa_node,
                  gpu.group(engine_kind::copy) ? "a copy engine" : "no copy engine",
                  gpu.group(engine_kind::link) ? ", link engines" : "",
                  gpu.may_compress ? ", memory that may be compressed" : "");
    }
}

const device* node::first_tile_of(ze_device_handle_t handle) const
{
    auto tile = std::ranges::find(tiles_, handle, &device::handle);
    // Under COMBINED, an application reaches root devices that the driver does not list.
    uint32_t count = 1;
    ze_device_handle_t first = nullptr;
    if (tile == tiles_.end() && handle != nullptr &&
        !ZE_RETRY(zeDeviceGetSubDevices, handle, &count, &first).failed()) {
        tile = std::ranges::find(tiles_, first, &device::handle);
    }
    return tile == tiles_.end() ? nullptr : *tile;
}

const device* node::find(const device_uuid& uuid) const
{
    const auto tile = std::ranges::find(tiles_, uuid, &device::uuid);
    return tile == tiles_.end() ? nullptr : *tile;
}

const device* node::find(ucs_sys_device_t sys_device) const
{
    const auto tile = std::ranges::find(tiles_, sys_device, &device::sys_device);
    return sys_device == UCS_SYS_DEVICE_ID_UNKNOWN || tile == tiles_.end() ? nullptr : *tile;
}

} // namespace ucxze
