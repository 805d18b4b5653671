// Initialisation, driver handles and contexts.
#include "devices.h"
#include "memory.h"
#include "tables.h"

#include <algorithm>
#include <cstdio>

namespace zesim
{
namespace
{

std::vector<driver*>& drivers()
{
    static auto& instance = *new std::vector<driver*>;
    return instance;
}

/// What stands at the top of the hierarchy, before ZE_AFFINITY_MASK.
std::vector<location> top_level()
{
    const profile& machine = config().machine;
    std::vector<location> places;
    for (int card = 0; card < machine.cards; ++card) {
        if (machine.tiles > 1 && !config().lists_tiles()) {
            places.push_back({card, -1});
            continue;
        }
        for (int tile = 0; tile < machine.tiles; ++tile) {
            places.push_back({card, tile});
        }
    }
    return places;
}

/// Like Intel's driver, passes over entries that name nothing.
std::vector<location> apply_mask(const std::vector<location>& places)
{
    const char* name = "ZE_AFFINITY_MASK";
    const std::string mask = variable(name);
    if (mask.empty() || mask == "default") {
        return places;
    }
    std::vector<location> chosen;
    for (const std::string& item : split(mask, ',')) {
        const size_t dot = item.find('.');
        const uint64_t index = parse_number(name, item.substr(0, dot));
        if (index >= places.size()) {
            continue;
        }
        location place = places[index];
        if (dot != std::string::npos) {
            const uint64_t tile = parse_number(name, item.substr(dot + 1));
            const auto tiles = static_cast<uint64_t>(config().machine.tiles);
            if (tile >= tiles || (tiles > 1 && config().lists_tiles())) {
                continue;
            }
            place.tile = static_cast<int>(tile);
        }
        const auto same = std::find_if(chosen.begin(), chosen.end(), [&](const location& other) {
            return config().lists_tiles() ? other == place : other.card == place.card;
        });
        if (same == chosen.end()) {
            chosen.push_back(place);
        } else if (*same != place) {
            same->tile = -1;
        }
    }
    return chosen;
}

device* make_device(driver* owner, location place)
{
    auto* made = new device;
    made->owner = owner;
    made->place = place;
    for (int tile = 0; place.tile < 0 && tile < config().machine.tiles; ++tile) {
        made->subdevices.push_back(make_device(owner, {place.card, tile}));
        made->subdevices.back()->root = made;
    }
    return made;
}

/// Under COMBINED, the list has tiles whose root it does not have.
device* make_listed_device(driver* owner, location place)
{
    if (config().devices != hierarchy::combined || config().machine.tiles == 1) {
        return make_device(owner, place);
    }
    const auto sibling = std::ranges::find_if(
        owner->devices, [&](const device* other) { return other->place.card == place.card; });
    const device* root =
        sibling != owner->devices.end() ? (*sibling)->root : make_device(owner, {place.card, -1});
    return root->subdevices[place.tile];
}

/// As Intel's driver decides on a kernel that cannot decompress.
void choose_compression(const std::vector<location>& places)
{
    constexpr unsigned xe2 = 20;
    const bool has_peers = std::ranges::any_of(places, [&](const location& other) {
        return other.card != places.front().card &&
               access_between(other.card, places.front().card) != peer_access::refused;
    });
    if (variable("ZESIM_COMPRESSED").empty()) {
        config().now.compressed = config().machine.first_modes.compressed =
            config().machine.architecture >= xe2 && !has_peers;
    }
}

void init(ze_init_flags_t flags)
{
    const bool wants_gpus = flags == 0 || (flags & ZE_INIT_FLAG_GPU_ONLY) != 0;
    require(wants_gpus && !drivers().empty(), ZE_RESULT_ERROR_UNINITIALIZED);
}

void get_drivers(uint32_t* count, ze_driver_handle_t* handles)
{
    enumerate(drivers().size(), count, handles,
              [](auto& handle, size_t i) { handle = drivers()[i]->handle(); });
}

void init_drivers(uint32_t* count, ze_driver_handle_t* handles, const void* /*types*/)
{
    init(0);
    get_drivers(count, handles);
}

void get_api_version(ze_driver_handle_t, ze_api_version_t* version)
{
    given(version) = static_cast<ze_api_version_t>(ZE_MAKE_VERSION(1, (old_api() ? 3 : 13)));
}

void get_properties(ze_driver_handle_t handle, ze_driver_properties_t* properties)
{
    const auto found = std::find(drivers().begin(), drivers().end(), &driver::of(handle));
    given(properties).uuid = {{'z', 'e', 's', 'i', 'm'}};
    properties->uuid.id[ZE_MAX_DRIVER_UUID_SIZE - 1] = found - drivers().begin();
    // 1.3.24595 is release 22.43; 1.13.35563 is a current one.
    properties->driverVersion = mode().handles == handle_form::legacy ? 0x01036013 : 0x010d8aeb;
}

void get_ipc_properties(ze_driver_handle_t, ze_driver_ipc_properties_t* properties)
{
    given(properties).flags = ZE_IPC_PROPERTY_FLAG_MEMORY;
}

void get_extensions(ze_driver_handle_t, uint32_t* count, ze_driver_extension_properties_t* items)
{
    static const char* const names[] = {
        ZE_PCI_PROPERTIES_EXT_NAME, ZE_MEMORY_FREE_POLICIES_EXT_NAME,
        ZE_MEMORY_COMPRESSION_HINTS_EXT_NAME, ZE_RELAXED_ALLOCATION_LIMITS_EXP_NAME};
    enumerate(std::size(names), count, items, [](auto& item, size_t i) {
        std::snprintf(item.name, sizeof item.name, "%s", names[i]);
        item.version = ZE_MAKE_VERSION(1, 0);
    });
}

void get_function(ze_driver_handle_t, const char* name, void** function)
{
    given(function) = find_extension_function(&given(name));
    require(*function != nullptr);
}

void create_context_on(ze_driver_handle_t owner, const ze_context_desc_t* description,
                       uint32_t count, ze_device_handle_t* devices, ze_context_handle_t* handle)
{
    static std::atomic<uint64_t> serial;
    given(description);
    auto made = std::make_unique<context>();
    made->owner = &driver::of(owner);
    made->serial = ++serial;
    made->cards = count == 0 ? UINT64_MAX : 0;
    for (uint32_t i = 0; i < count; ++i) {
        made->cards |= card_bit(device::of(devices[i]).place.card);
    }
    given(handle) = made->handle();
    static_cast<void>(made.release());
}

void create_context(ze_driver_handle_t owner, const ze_context_desc_t* description,
                    ze_context_handle_t* handle)
{
    create_context_on(owner, description, 0, nullptr, handle);
}

void destroy_context(ze_context_handle_t handle)
{
    context& doomed = context::of(handle);
    enforce_unused(doomed.children, "the context still has queues, lists or event pools");
    delete &doomed;
    const std::lock_guard lock(memory().mutex);
    memory().trim();
}

void get_context_status(ze_context_handle_t handle)
{
    context::of(handle);
}

template <bool Resident>
void set_residency(ze_context_handle_t handle, ze_device_handle_t user, void* pointer, size_t)
{
    const std::shared_lock lock(memory().mutex);
    const block* found = memory().find(context::of(handle), pointer);
    require(found != nullptr);
    if (Resident && found->memory) {
        require(can_copy(device::of(user).place.card, found->memory->card),
                ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY);
    }
}

} // namespace

void find_devices()
{
    const std::vector<location> places = apply_mask(top_level());
    choose_compression(places);
    if (config().drivers == driver_layout::empty_first) {
        drivers().push_back(new driver);
    }
    for (size_t i = 0; i < places.size(); ++i) {
        if (i == 0 ||
            (config().drivers == driver_layout::per_card && places[i].card != places[i - 1].card)) {
            drivers().push_back(new driver);
        }
        drivers().back()->devices.push_back(make_listed_device(drivers().back(), places[i]));
    }
}

void fill(ze_global_dditable_t& table, ze_api_version_t version)
{
    table.pfnInit = entry<init>("zeInit");
    set_newer(table, 1, version, 10, entry<init_drivers>("zeInitDrivers"));
}

void fill(ze_driver_dditable_t& table, ze_api_version_t)
{
    table.pfnGet = entry<get_drivers>("zeDriverGet");
    table.pfnGetApiVersion = entry<get_api_version>("zeDriverGetApiVersion");
    table.pfnGetProperties = entry<get_properties>("zeDriverGetProperties");
    table.pfnGetIpcProperties = entry<get_ipc_properties>("zeDriverGetIpcProperties");
    table.pfnGetExtensionProperties = entry<get_extensions>("zeDriverGetExtensionProperties");
    table.pfnGetExtensionFunctionAddress =
        entry<get_function>("zeDriverGetExtensionFunctionAddress");
    find_extension_function(""); // makes their names known to ZESIM_FAIL and the control
}

void fill(ze_context_dditable_t& table, ze_api_version_t)
{
    table.pfnCreate = entry<create_context>("zeContextCreate");
    table.pfnCreateEx = entry<create_context_on>("zeContextCreateEx");
    table.pfnDestroy = entry<destroy_context>("zeContextDestroy");
    table.pfnGetStatus = entry<get_context_status>("zeContextGetStatus");
    table.pfnMakeMemoryResident = entry<set_residency<true>>("zeContextMakeMemoryResident");
    table.pfnEvictMemory = entry<set_residency<false>>("zeContextEvictMemory");
}

} // namespace zesim
