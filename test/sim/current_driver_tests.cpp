// What the simulator has from Intel's current driver, each by default.
#include "fixture.h"

#include <sys/mman.h>
#include <sys/uio.h>

#include <cstring>
#include <thread>

namespace zesim
{
namespace
{

class CurrentDriver : public Simulator
{
protected:
    /// The first bytes of an allocation, as a network card would read them.
    bytes raw(uint8_t* device, size_t size)
    {
        ze_ipc_mem_handle_t handle{};
        EXPECT_OK(zeMemGetIpcHandle(context_, device, &handle));
        int fd = -1;
        std::memcpy(&fd, handle.data, sizeof fd);
        auto* pages = static_cast<uint8_t*>(mmap(nullptr, size, PROT_READ, MAP_SHARED, fd, 0));
        bytes seen(pages, pages + size);
        munmap(pages, size);
        return seen;
    }
};

TEST_F(CurrentDriver, OneCardCompressesWhatIsUniformAndTwoCardsNothing)
{
    const auto expect_compression = [&](bool is_expected) {
        uint8_t* device = keep(allocate(large));
        const bytes varied = write(device, 64);
        EXPECT_EQ(raw(device, 64), varied);
        const bytes uniform(64, 7);
        EXPECT_OK(copy(device, uniform.data(), uniform.size()));
        EXPECT_EQ(raw(device, 64) != uniform, is_expected);
    };
    in_new_process({{"ZESIM_CARDS", "1"}}, [&] { expect_compression(true); });
    expect_compression(devices_.size() == 1);
}

TEST_F(CurrentDriver, ATouchBySharedMemorysCpuUndoesAnEnginesLaterWrite)
{
    const ze_device_mem_alloc_desc_t device{ZE_STRUCTURE_TYPE_DEVICE_MEM_ALLOC_DESC, nullptr, 0, 0};
    const ze_host_mem_alloc_desc_t host{ZE_STRUCTURE_TYPE_HOST_MEM_ALLOC_DESC, nullptr, 0};
    void* made = nullptr;
    EXPECT_OK(zeMemAllocShared(context_, &device, &host, large, 0, devices_[0], &made));
    uint8_t* shared = keep(made);
    const bytes before = write(shared, 64, 1);
    uint8_t byte = 0;
    const iovec to{&byte, 1};
    const iovec from{shared, 1};
    EXPECT_EQ(process_vm_readv(getpid(), &to, 1, &from, 1, 0), -1) << "it is on the device";

    uint8_t* source = keep(allocate(large));
    write(source, 64, 2);
    ze_event_handle_t done = make_event();
    sim_->hold_copies();
    EXPECT_OK(append(immediate(), shared, source, 64, done));
    shared[large - 1] = 1;
    sim_->release_copies();
    EXPECT_OK(zeEventHostSynchronize(done, UINT64_MAX));
    EXPECT_EQ(read(shared, 64), before);
}

TEST_F(CurrentDriver, AWaitOnOneListHoldsUpAnotherOfItsRing)
{
    uint8_t* device = keep(allocate(large));
    ze_event_handle_t gate = make_event();
    ze_event_handle_t done = make_event();
    EXPECT_OK(zeCommandListAppendWaitOnEvents(immediate(), 1, &gate));
    EXPECT_OK(append(immediate(), device, device + 64, 64, done));
    EXPECT_EQ(zeEventHostSynchronize(done, 20'000'000), ZE_RESULT_NOT_READY);
    EXPECT_OK(zeEventHostSignal(gate));
    EXPECT_OK(zeEventHostSynchronize(done, UINT64_MAX));
}

TEST_F(CurrentDriver, AFreeDuringAnotherThreadsQueryIsAViolation)
{
    set(&modes::query_us, 300'000);
    uint8_t* device = allocate(large);
    const uint64_t queries = sim_->calls("zeMemGetAddressRange");
    const std::jthread asker([&] { zeMemGetAddressRange(context_, device, nullptr, nullptr); });
    while (sim_->calls("zeMemGetAddressRange") == queries) {
        std::this_thread::yield();
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
    EXPECT_OK(zeMemFree(context_, device));
    expect_violation("reading the allocation's record");
}

TEST_F(CurrentDriver, AChunksPaddingHasARangeThatDoesNotHoldIt)
{
    uint8_t* chunk = keep(allocate(100));
    void* base = nullptr;
    size_t size = 0;
    EXPECT_OK(zeMemGetAddressRange(context_, chunk + 511, &base, &size));
    EXPECT_EQ(base, chunk);
    EXPECT_EQ(size, 100U);
}

} // namespace
} // namespace zesim
