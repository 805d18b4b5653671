// The machines that the variables describe, each in a process of its own.
#include "fixture.h"

namespace zesim
{
namespace
{

template <typename Item, typename Query>
std::vector<Item> query_all(Query query)
{
    uint32_t count = 0;
    EXPECT_OK(query(&count, nullptr));
    std::vector<Item> items(count);
    EXPECT_OK(query(&count, items.data()));
    return items;
}

/// card.tile:groups, with sub-devices in brackets.
std::string describe(ze_device_handle_t device)
{
    ze_device_properties_t properties{};
    ze_pci_ext_properties_t pci{};
    uint32_t groups = 0;
    EXPECT_OK(zeDeviceGetProperties(device, &properties));
    EXPECT_OK(zeDevicePciGetPropertiesExt(device, &pci));
    EXPECT_OK(zeDeviceGetCommandQueueGroupProperties(device, &groups, nullptr));
    const location place = find_control()->locate(properties.uuid);
    EXPECT_EQ(pci.address.bus, 0x10U + place.card);
    std::string text = std::to_string(place.card);
    text += place.tile < 0 ? "" : "." + std::to_string(place.tile);
    text += ":" + std::to_string(groups);
    for (ze_device_handle_t tile :
         query_all<ze_device_handle_t>([&](uint32_t*n, ze_device_handle_t*out) {
             return zeDeviceGetSubDevices(device, n, out);
         })) {
        text += "[" + describe(tile) + "]";
    }
    return text;
}

/// Each driver's devices, ended by a semicolon.
std::string describe_machine()
{
    if (zeInit(0) != ZE_RESULT_SUCCESS) {
        return "nothing";
    }
    std::string text;
    for (ze_driver_handle_t driver : query_all<ze_driver_handle_t>(zeDriverGet)) {
        for (ze_device_handle_t device : query_all<ze_device_handle_t>(
                 [&](uint32_t*n, ze_device_handle_t*out) { return zeDeviceGet(driver, n, out); })) {
            text += describe(device) + " ";
        }
        text += ";";
    }
    return text;
}

void expect_machine(variables values, const char* expected)
{
    SCOPED_TRACE(expected);
    in_new_process(values, [&] { EXPECT_EQ(describe_machine(), expected); });
}

TEST(SimulatedMachine, FollowsItsVariables)
{
    const char* drivers = std::getenv("ZE_ENABLE_ALT_DRIVERS");
    if (drivers == nullptr || !std::string_view(drivers).ends_with("libze_sim.so")) {
        GTEST_SKIP() << "describes the simulated driver";
    }
    const std::pair pvc{"ZESIM_PROFILE", "pvc"};
    const std::pair composite{"ZE_FLAT_DEVICE_HIERARCHY", "COMPOSITE"};
    const char* mask = "ZE_AFFINITY_MASK";
    expect_machine({}, "0.0:2 1.0:2 ;");
    expect_machine({{"ZESIM_PROFILE", "igpu"}}, "0.0:1 ;");
    expect_machine({{mask, "1,0"}}, "1.0:2 0.0:2 ;");
    expect_machine({pvc}, "0.0:3 0.1:3 1.0:3 1.1:3 ;");
    expect_machine({pvc, {"ZESIM_CARDS", "8"}, {mask, "15,16"}}, "7.1:3 ;");
    expect_machine({pvc, composite, {mask, "1,0.1"}}, "1:2[1.0:3][1.1:3] 0.1:3 ;");
    expect_machine({{"ZESIM_DRIVERS", "empty_first"}}, ";0.0:2 1.0:2 ;");
    expect_machine({{"ZESIM_DRIVERS", "per_card"}}, "0.0:2 ;1.0:2 ;");
    expect_machine({{"ZESIM_CARDS", "0"}}, "nothing");
    expect_machine({{"ZESIM_CARDS", "-1"}}, "nothing");
    expect_machine({{"ZESIM_PROFILE", "other"}}, "nothing");
    expect_machine({{"ZESIM_FAIL", "zeInit:1:0x78000001:9"}}, "nothing");
}

} // namespace
} // namespace zesim
