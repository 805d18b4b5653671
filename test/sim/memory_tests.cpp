#include "fixture.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstring>

namespace zesim
{
namespace
{

template <typename Base>
class with_sharing : public Base
{
protected:
    ze_memory_allocation_properties_t properties(const void* pointer, void* extension = nullptr)
    {
        ze_memory_allocation_properties_t result{
            ZE_STRUCTURE_TYPE_MEMORY_ALLOCATION_PROPERTIES, extension, {}, 12345, 0};
        EXPECT_OK(zeMemGetAllocProperties(this->context_, pointer, &result, nullptr));
        return result;
    }

    int export_fd(const void* pointer)
    {
        ze_external_memory_export_fd_t request{ZE_STRUCTURE_TYPE_EXTERNAL_MEMORY_EXPORT_FD, nullptr,
                                               ZE_EXTERNAL_MEMORY_TYPE_FLAG_DMA_BUF, -1};
        properties(pointer, &request);
        return request.fd;
    }

    uint8_t* import_fd(int fd, size_t device = 0)
    {
        const ze_external_memory_import_fd_t request{ZE_STRUCTURE_TYPE_EXTERNAL_MEMORY_IMPORT_FD,
                                                     nullptr, ZE_EXTERNAL_MEMORY_TYPE_FLAG_DMA_BUF,
                                                     fd};
        return this->allocate(1, device, &request);
    }

    ze_ipc_mem_handle_t handle_of(const void* pointer)
    {
        ze_ipc_mem_handle_t handle{};
        EXPECT_OK(zeMemGetIpcHandle(this->context_, pointer, &handle));
        return handle;
    }

    uint8_t* open_handle(const ze_ipc_mem_handle_t& handle)
    {
        void* pointer = nullptr;
        EXPECT_OK(zeMemOpenIpcHandle(this->context_, this->devices_[0], handle, 0, &pointer));
        return this->keep(pointer);
    }
};

using DriverMemory = with_sharing<Driver>;
using SimulatorMemory = with_sharing<Simulator>;

bool is_open(int fd)
{
    return fcntl(fd, F_GETFD) >= 0;
}

TEST_F(DriverMemory, AFreedAddressReturnsWithANewId)
{
    uint8_t* first = allocate(large);
    const uint64_t id = properties(first).id;
    EXPECT_OK(zeMemFree(context_, first));
    EXPECT_EQ(properties(first).type, ZE_MEMORY_TYPE_UNKNOWN);
    EXPECT_EQ(properties(first).id, 12345U);
    EXPECT_EQ(keep(allocate(2 * large)), first);
    EXPECT_NE(properties(first).id, id);
    // The kernel reports the fault that the CPU would take.
    int ends[2];
    ASSERT_EQ(pipe(ends), 0);
    EXPECT_EQ(syscall(SYS_write, ends[1], first, 1), -1);
    close(ends[0]);
    close(ends[1]);
}

TEST_F(DriverMemory, HandlesAndFdsOpenToTheSameBytes)
{
    for (const size_t size : {size_t{100}, size_t{100}, 5 * large + 1}) {
        uint8_t* device = keep(allocate(size));
        const bytes data = write(device, size, reinterpret_cast<uintptr_t>(device) >> 8);
        uint8_t* opened = open_handle(handle_of(device));
        EXPECT_NE(opened, device);
        EXPECT_TRUE(read(opened, size) == data);
    }
    uint8_t* device = allocate(3 * large);
    const bytes data = write(device, 3 * large);
    uint8_t* imported = keep(import_fd(dup(export_fd(device))));
    EXPECT_OK(zeMemFree(context_, device));
    EXPECT_TRUE(read(imported, 3 * large) == data);
}

TEST_F(DriverMemory, ACopyMaySpanVirtualMappings)
{
    void* range = nullptr;
    EXPECT_OK(zeVirtualMemReserve(context_, nullptr, 2 * large, &range));
    auto* base = static_cast<uint8_t*>(range);
    ze_physical_mem_desc_t description{ZE_STRUCTURE_TYPE_PHYSICAL_MEM_DESC, nullptr, 0, large};
    ze_physical_mem_handle_t parts[2];
    for (size_t i = 0; i < 2; ++i) {
        EXPECT_OK(zePhysicalMemCreate(context_, devices_[0], &description, &parts[i]));
        EXPECT_OK(zeVirtualMemMap(context_, base + i * large, large, parts[i], 0,
                                  ZE_MEMORY_ACCESS_ATTRIBUTE_READWRITE));
    }
    const bytes data = write(base + large - 5, 10);
    EXPECT_EQ(read(base + large, 5), bytes(data.begin() + 5, data.end()));
    EXPECT_NE(properties(base).id, properties(base + large).id);
    EXPECT_NE(export_fd(base), export_fd(base + large));
    EXPECT_OK(zeVirtualMemUnmap(context_, base, 2 * large));
    EXPECT_OK(zeVirtualMemFree(context_, base, 2 * large));
    for (ze_physical_mem_handle_t part : parts) {
        EXPECT_OK(zePhysicalMemDestroy(context_, part));
    }
}

TEST_F(DriverMemory, HostImportsAreUncountedAndRefuseOverlaps)
{
    ze_result_t (*import)(ze_driver_handle_t, void*, size_t) = nullptr;
    ze_result_t (*release)(ze_driver_handle_t, void*) = nullptr;
    EXPECT_OK(zeDriverGetExtensionFunctionAddress(driver_, "zexDriverImportExternalPointer",
                                                  reinterpret_cast<void**>(&import)));
    EXPECT_OK(zeDriverGetExtensionFunctionAddress(driver_, "zexDriverReleaseImportedPointer",
                                                  reinterpret_cast<void**>(&release)));
    constexpr size_t step = 8192;
    bytes host = pattern(6 * step, 5);
    auto at = [&](size_t steps) { return host.data() + steps * step; };
    EXPECT_OK(import(driver_, at(1), 2 * step));
    EXPECT_OK(import(driver_, at(2), 1));
    EXPECT_EQ(import(driver_, at(2), 2 * step), ZE_RESULT_ERROR_HANDLE_OBJECT_IN_USE);
    EXPECT_EQ(import(driver_, at(0), 2 * step), ZE_RESULT_ERROR_INVALID_SIZE);
    EXPECT_OK(import(driver_, at(4), step));
    EXPECT_EQ(import(driver_, at(2), 3 * step), ZE_RESULT_ERROR_OVERLAPPING_REGIONS);
    uint8_t* device = keep(allocate(host.size()));
    EXPECT_OK(copy(device, host.data(), host.size()));
    EXPECT_EQ(read(device, host.size()), host);
    EXPECT_OK(release(driver_, at(2)));
    EXPECT_EQ(release(driver_, at(1)), ZE_RESULT_ERROR_INVALID_ARGUMENT);
    EXPECT_OK(release(driver_, at(4)));
}

TEST_F(SimulatorMemory, PooledAndParkedMemoryResolvesAfterAFree)
{
    set(&modes::park_freed, true);
    uint8_t* survivor = keep(allocate(100));
    uint8_t* pooled = allocate(100);
    uint8_t* parked = allocate(large);
    const uint64_t parked_id = properties(parked).id;
    EXPECT_EQ(export_fd(pooled), export_fd(survivor));
    EXPECT_OK(zeMemFree(context_, pooled));
    EXPECT_OK(zeMemFree(context_, parked));
    EXPECT_EQ(properties(pooled).id, properties(survivor).id);
    EXPECT_NE(zeMemGetAddressRange(context_, pooled, nullptr, nullptr), ZE_RESULT_SUCCESS);
    EXPECT_EQ(properties(parked).id, parked_id);
    expect_rejected(copy(survivor, parked, 1), "freed");
    EXPECT_EQ(keep(allocate(large)), parked);
    EXPECT_EQ(properties(parked).id, parked_id);
}

TEST_F(SimulatorMemory, SpecContextsDoNotKnowEachOthersMemory)
{
    uint8_t* device = keep(allocate(1));
    ze_context_handle_t other = make_context();
    EXPECT_OK(zeMemGetAddressRange(other, device, nullptr, nullptr));
    set(&modes::spec_contexts, true);
    EXPECT_NE(zeMemGetAddressRange(other, device, nullptr, nullptr), ZE_RESULT_SUCCESS);
}

TEST_F(SimulatorMemory, AnFdOrImportKeepsFreedMemoryCharged)
{
    set(&modes::capacity, large);
    set(&modes::import_closes_fd, false);
    uint8_t* device = allocate(large);
    const int fd = dup(export_fd(device));
    EXPECT_EQ(lseek(fd, 0, SEEK_END), off_t{large});
    EXPECT_OK(zeMemFree(context_, device));
    EXPECT_EQ(allocate(large), nullptr);
    uint8_t* imported = import_fd(fd);
    EXPECT_EQ(close(fd), 0);
    EXPECT_EQ(sim_->live().retained_bytes, int64_t{large});
    EXPECT_OK(zeMemFree(context_, imported));
    EXPECT_NE(keep(allocate(large)), nullptr);
}

TEST_F(SimulatorMemory, TheDriverOwnsExportFds)
{
    uint8_t* device = allocate(large, 1);
    const ze_ipc_mem_handle_t handle = handle_of(device);
    const int fd = export_fd(device);
    using put_function = ze_result_t (*)(ze_context_handle_t, ze_ipc_mem_handle_t);
    if (const auto put = reinterpret_cast<put_function>(dlsym(RTLD_DEFAULT, "zeMemPutIpcHandle"))) {
        EXPECT_OK(put(context_, handle));
        EXPECT_FALSE(is_open(fd));
        expect_rejected(put(context_, handle), "put already");
        EXPECT_EQ(export_fd(device), fd);
    }
    read(device, 1); // from the other card
    EXPECT_FALSE(is_open(fd));
    const int taken = dup(export_fd(device));
    keep(import_fd(taken));
    EXPECT_FALSE(is_open(taken));
    close(export_fd(device));
    EXPECT_OK(zeMemFree(context_, device));
    expect_violation("closed the driver's export fd");
}

TEST_F(SimulatorMemory, ExportsAndImportsCanBeRefused)
{
    set(&modes::refuse_import, true);
    const int fd = dup(export_fd(keep(allocate(large))));
    EXPECT_EQ(import_fd(fd, 1), nullptr);
    EXPECT_NE(keep(import_fd(fd, 0)), nullptr);
    set(&modes::refuse_export, true);
    ze_ipc_mem_handle_t handle{};
    EXPECT_NE(zeMemGetIpcHandle(context_, keep(allocate(1)), &handle), ZE_RESULT_SUCCESS);
}

TEST_F(SimulatorMemory, AMappingShowsPlainBytesOnlyAndIsNoOperand)
{
    for (const bool compressed : {false, true}) {
        set(&modes::compressed, compressed);
        uint8_t* device = keep(allocate(large));
        const bytes data(64, 7);
        EXPECT_OK(copy(device, data.data(), data.size()));
        auto* alias = static_cast<uint8_t*>(
            mmap(nullptr, large, PROT_READ | PROT_WRITE, MAP_SHARED, export_fd(device), 0));
        EXPECT_EQ(bytes(alias, alias + 64) != data, compressed);
        EXPECT_EQ(read(keep(import_fd(dup(export_fd(device)))), 64) != data, compressed);
        EXPECT_EQ(read(open_handle(handle_of(device)), 64), data);
        if (copy(device + 64, alias, 64) != ZE_RESULT_SUCCESS) { // from Linux 6.11
            expect_violation("CPU mapping");
        }
        munmap(alias, large);
    }
}

TEST_F(SimulatorMemory, TheImportCacheOpensAnOldBufferAtARecycledFd)
{
    // In a process of its own, since the cache never lets go.
    in_new_process({{"ZESIM_IMPORT_CACHE", "y"}}, [&] {
        uint8_t* device = allocate(large);
        const bytes old = write(device, 8, 1);
        open_handle(handle_of(device));
        const int fd = export_fd(device);
        EXPECT_OK(zeMemFree(context_, device));
        sim_->live();
        device = allocate(large);
        write(device, 8, 2);
        ze_ipc_mem_handle_t handle = handle_of(device);
        std::memcpy(handle.data, &fd, sizeof fd);
        EXPECT_EQ(read(open_handle(handle), 8), old);
    });
}

TEST_F(SimulatorMemory, ATwoTileAllocationExportsItsFirstHalf)
{
    in_new_process({{"ZESIM_PROFILE", "pvc"}, {"ZE_FLAT_DEVICE_HIERARCHY", "COMPOSITE"}}, [&] {
        set(&modes::split_tiles, true);
        uint8_t* device = allocate(large);
        const bytes data = write(device + large / 2 - 4, 8);
        EXPECT_EQ(read(device + large / 2, 4), bytes(data.begin() + 4, data.end()));
        EXPECT_EQ(lseek(export_fd(device), 0, SEEK_END), off_t{large / 2});
    });
}

TEST_F(SimulatorMemory, ManyAllocationsNeedFewFds)
{
    rlimit before{};
    getrlimit(RLIMIT_NOFILE, &before);
    const rlimit few{64, before.rlim_max};
    setrlimit(RLIMIT_NOFILE, &few);
    for (const bool pools : {true, false}) {
        set(&modes::pools, pools);
        for (int i = 0; i < 50'000; ++i) {
            ASSERT_NE(keep(allocate(200)), nullptr);
        }
    }
    for (int i = 0; i < 200; ++i) {
        uint8_t* device = allocate(200);
        const int fd = dup(export_fd(device));
        EXPECT_OK(zeMemFree(context_, device));
        EXPECT_EQ(close(fd), 0);
    }
    setrlimit(RLIMIT_NOFILE, &before);
}

} // namespace
} // namespace zesim
