#include "fixture.h"

#include <sys/wait.h>
#include <unistd.h>

#include <thread>

namespace zesim
{
namespace
{

constexpr uint64_t second = 1'000'000'000;

TEST_F(Driver, ARegularListRunsAgainAtEachExecution)
{
    const auto on_copy_group = on_group(1, {});
    const ze_command_list_desc_t description{ZE_STRUCTURE_TYPE_COMMAND_LIST_DESC, nullptr, 1, 0};
    ze_command_queue_handle_t queue = nullptr;
    ze_command_list_handle_t list = nullptr;
    EXPECT_OK(zeCommandQueueCreate(context_, devices_[0], &on_copy_group, &queue));
    EXPECT_OK(zeCommandListCreate(context_, devices_[0], &description, &list));
    keep(queue, zeCommandQueueDestroy);
    keep(list, zeCommandListDestroy);
    ze_event_handle_t done = make_event();
    uint8_t* device = keep(allocate(999));
    bytes in(999), out(999);
    EXPECT_OK(append(list, device, in.data(), 999));
    EXPECT_OK(zeCommandListAppendBarrier(list, nullptr, 0, nullptr));
    EXPECT_OK(append(list, out.data(), device, 999, done));
    EXPECT_OK(zeCommandListClose(list));
    for (uint8_t round = 1; round < 20; ++round) {
        std::fill(in.begin(), in.end(), round);
        EXPECT_EQ(zeEventQueryStatus(done), ZE_RESULT_NOT_READY);
        EXPECT_OK(zeCommandQueueExecuteCommandLists(queue, 1, &list, nullptr));
        EXPECT_OK(zeEventHostSynchronize(done, 10 * second));
        EXPECT_EQ(out, in);
        EXPECT_OK(zeEventHostReset(done));
    }
    using get_ordinal = ze_result_t (*)(void*, uint32_t*);
    for (const auto& [name, handle] :
         {std::pair<const char*, void*>{"zeCommandQueueGetOrdinal", queue},
          {"zeCommandListGetOrdinal", list}}) {
        if (const auto get = reinterpret_cast<get_ordinal>(dlsym(RTLD_DEFAULT, name))) {
            uint32_t ordinal = 0;
            EXPECT_OK(get(handle, &ordinal));
            EXPECT_EQ(ordinal, 1U);
        }
    }
}

TEST_F(Driver, AWaitTimesOutOrEndsWhenAnotherThreadsCommandDoes)
{
    ze_event_handle_t done = make_event();
    EXPECT_EQ(zeEventHostSynchronize(done, second / 1000), ZE_RESULT_NOT_READY);
    std::jthread waiter([&] { EXPECT_OK(zeEventHostSynchronize(done, 10 * second)); });
    uint8_t* device = keep(allocate(large));
    const uint8_t value[] = {1, 2, 3, 4};
    EXPECT_OK(
        zeCommandListAppendMemoryFill(immediate(), device, value, 4, large, done, 0, nullptr));
    waiter.join();
    EXPECT_EQ(read(device + large - 6, 6), (bytes{3, 4, 1, 2, 3, 4}));
}

TEST_F(Simulator, CopiesOnAPlainListOvertakeEachOtherAndFinishUnpolled)
{
    set(&modes::delay_us, 2000);
    const bytes values = pattern(16, 0);
    uint8_t* device = keep(allocate(1));
    ze_command_list_handle_t list = immediate();
    bool overtaken = false;
    for (int round = 0; round < 100 && !overtaken; ++round) {
        for (const uint8_t& value : values) {
            EXPECT_OK(append(list, device, &value, 1));
        }
        while (sim_->pending() != 0) {
            usleep(500);
        }
        overtaken = read(device, 1)[0] != values.back();
    }
    EXPECT_TRUE(overtaken);
}

TEST_F(Simulator, WhatAHeldCopyUsesCannotBeReleased)
{
    uint8_t* device = keep(allocate(64));
    const bytes data = pattern(64, 3);
    ze_command_list_handle_t list = immediate();
    ze_event_handle_t done = make_event();
    sim_->hold_copies(1);
    EXPECT_OK(append(list, device, data.data(), 64, done));
    EXPECT_EQ(zeEventHostSynchronize(done, second / 500), ZE_RESULT_NOT_READY);
    EXPECT_NE(read(device, 64), data);
    expect_rejected(zeMemFree(context_, device), "in use");
    expect_rejected(zeEventHostReset(done), "in use");
    expect_rejected(zeEventDestroy(done), "in use");
    expect_rejected(zeCommandListDestroy(list), "unfinished");
    expect_rejected(zeContextDestroy(context_), "still has");
    sim_->release_copies();
    EXPECT_OK(zeEventHostSynchronize(done, UINT64_MAX));
    EXPECT_EQ(read(device, 64), data);
    expect_rejected(append(list, device, data.data(), 64, done), "not been reset");
    expect_rejected(append(list, device + 1, data.data(), 64), "overruns");
}

TEST_F(Simulator, TwoThreadsCannotAppendToOneList)
{
    uint8_t* device = keep(allocate(64));
    ze_command_list_handle_t list = immediate(ZE_COMMAND_QUEUE_MODE_SYNCHRONOUS);
    sim_->hold_copies();
    const std::jthread first([&] { EXPECT_OK(append(list, device, device + 32, 32)); });
    while (sim_->pending() == 0) {
        usleep(100);
    }
    expect_rejected(append(list, device, device + 32, 32), "another thread");
    sim_->release_copies();
}

TEST_F(Simulator, AListRunsOnlyOnItsOwnGroup)
{
    auto where = on_group(2, {});
    ze_command_queue_handle_t queue = nullptr;
    EXPECT_EQ(zeCommandQueueCreate(context_, devices_[0], &where, &queue),
              ZE_RESULT_ERROR_INVALID_ARGUMENT);
    where.ordinal = 1;
    EXPECT_OK(zeCommandQueueCreate(context_, devices_[0], &where, &queue));
    const ze_command_list_desc_t description{ZE_STRUCTURE_TYPE_COMMAND_LIST_DESC, nullptr, 0, 0};
    ze_command_list_handle_t list = nullptr;
    EXPECT_OK(zeCommandListCreate(context_, devices_[0], &description, &list));
    EXPECT_OK(zeCommandListClose(keep(list, zeCommandListDestroy)));
    expect_rejected(
        zeCommandQueueExecuteCommandLists(keep(queue, zeCommandQueueDestroy), 1, &list, nullptr),
        "queue group");
}

TEST_F(Simulator, HostDataNeedsAHostScopeSignal)
{
    uint8_t value = 0;
    ze_event_handle_t done = make_event(ZE_EVENT_SCOPE_FLAG_DEVICE);
    EXPECT_OK(append(immediate(), &value, keep(allocate(1)), 1, done));
    EXPECT_OK(zeEventHostSynchronize(done, UINT64_MAX));
    expect_violation("HOST signal scope");
}

TEST_F(Simulator, ALostDeviceShowsInStatusAndLongWaitsOnly)
{
    uint8_t* device = keep(allocate(64));
    ze_event_handle_t done = make_event();
    sim_->hold_copies();
    EXPECT_OK(append(immediate(), device, device + 32, 32, done));
    sim_->lose_device(0);
    EXPECT_EQ(zeEventQueryStatus(done), ZE_RESULT_NOT_READY);
    EXPECT_EQ(zeEventHostSynchronize(done, second), ZE_RESULT_ERROR_DEVICE_LOST);
    EXPECT_EQ(zeDeviceGetStatus(devices_[0]), ZE_RESULT_ERROR_DEVICE_LOST);
    EXPECT_EQ(copy(device, device + 32, 32), ZE_RESULT_ERROR_DEVICE_LOST);
    EXPECT_OK(zeDeviceGetStatus(devices_[1]));
}

TEST_F(Simulator, PeersRefuseFailOrCorrupt)
{
    uint8_t* far = keep(allocate(8, 1));
    bytes data = write(far, 8);
    EXPECT_EQ(read(far, 8), data);
    set(&modes::peer, peer_access::garbage);
    EXPECT_EQ(read(far, 8), bytes(8, 0xff));
    for (const peer_access access : {peer_access::refused, peer_access::fails_at_append}) {
        set(&modes::peer, access);
        ze_bool_t can = 0;
        EXPECT_OK(zeDeviceCanAccessPeer(devices_[0], devices_[1], &can));
        EXPECT_EQ(can != 0, access != peer_access::refused);
        EXPECT_EQ(copy(data.data(), far, 8), ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY);
    }
}

TEST_F(Simulator, CallsAreCountedFailedAndLogged)
{
    const char* name = "zeCommandListAppendMemoryCopy";
    uint8_t* device = keep(allocate(64));
    const uint64_t before = sim_->calls(name);
    sim_->take_copies();
    sim_->fail(name, 2, ZE_RESULT_ERROR_UNKNOWN);
    EXPECT_OK(copy(device, device + 32, 1));
    EXPECT_EQ(copy(device, device + 32, 2), ZE_RESULT_ERROR_UNKNOWN);
    EXPECT_OK(copy(device, device + 32, 3));
    EXPECT_EQ(sim_->calls(name) - before, 3U);
    EXPECT_EQ(sim_->take_failures(), std::vector<std::string>{name});
    const auto copies = sim_->take_copies();
    ASSERT_EQ(copies.size(), 2U);
    EXPECT_EQ(copies[1].size, 3U);
    EXPECT_EQ(copies[1].kind, engine_kind::compute);
}

TEST_F(Simulator, AForkedChildCannotCall)
{
    const pid_t child = fork();
    if (child == 0) {
        _exit(zeDeviceGetStatus(devices_[0]) == ZE_RESULT_ERROR_UNINITIALIZED ? 0 : 1);
    }
    int status = -1;
    waitpid(child, &status, 0);
    EXPECT_EQ(status, 0);
}

} // namespace
} // namespace zesim
