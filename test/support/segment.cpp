#include "test/support/segment.h"

#include <dlfcn.h>
#include <gtest/gtest.h>

#include <utility>

namespace ucxze::test
{

bool segment::is_supported()
{
    void* range = nullptr;
    return zeVirtualMemReserve(devices()[0].context, nullptr, piece, &range) == ZE_RESULT_SUCCESS &&
           zeVirtualMemFree(devices()[0].context, range, piece) == ZE_RESULT_SUCCESS;
}

std::shared_ptr<segment> segment::mapped(size_t pieces, int device, uintptr_t hint)
{
    auto made = std::make_shared<segment>(pieces, hint);
    for (size_t index = 0; index < pieces; ++index) {
        made->map(index, device);
    }
    return made;
}

segment::segment(size_t pieces, uintptr_t hint) : physical_(pieces)
{
    CHECKED(zeVirtualMemReserve(context_, reinterpret_cast<void*>(hint), pieces * piece, &base_));
}

segment::~segment()
{
    for (size_t index = 0; index < physical_.size(); ++index) {
        unmap(index);
    }
    zeVirtualMemFree(context_, base_, physical_.size() * piece);
}

void segment::map(size_t index, int device, size_t skipped)
{
    unmap(index);
    ze_physical_mem_desc_t desc{ZE_STRUCTURE_TYPE_PHYSICAL_MEM_DESC, nullptr, 0, skipped + piece};
    CHECKED(zePhysicalMemCreate(context_, devices().at(device).handle, &desc, &physical_[index]));
    CHECKED(zeVirtualMemMap(context_, at(index * piece), piece, physical_[index], skipped,
                            ZE_MEMORY_ACCESS_ATTRIBUTE_READWRITE));
}

app_buffer segment::buffer(int device)
{
    return {{memory_kind::ze_device, device},
            allocation(shared_from_this(), at(piece / 2)),
            (physical_.size() - 1) * piece + 4 * kib,
            1};
}

void segment::unmap(size_t index)
{
    if (physical_[index] != nullptr) {
        EXPECT_EQ(zeVirtualMemUnmap(context_, at(index * piece), piece), ZE_RESULT_SUCCESS);
        zePhysicalMemDestroy(context_, std::exchange(physical_[index], nullptr));
    }
}

ze_device_handle_t root_of(int device)
{
    const gpu_device& tile = devices().at(device);
    ze_device_handle_t card = nullptr;
    using get_root = ze_result_t(ze_device_handle_t, ze_device_handle_t*);
    if (void* newer = dlsym(RTLD_DEFAULT, "zeDeviceGetRootDevice")) {
        reinterpret_cast<get_root*>(newer)(tile.handle, &card);
    } else if (uint32_t count = 1; device == 0) {
        CHECKED(zeDeviceGet(tile.driver, &count, &card));
    }
    return card == tile.handle ? nullptr : card;
}

app_buffer on_both_tiles(int device, size_t size)
{
    ze_context_handle_t context = devices().at(device).context;
    const ze_device_mem_alloc_desc_t desc{ZE_STRUCTURE_TYPE_DEVICE_MEM_ALLOC_DESC, nullptr, 0, 0};
    void* memory = nullptr;
    CHECKED(zeMemAllocDevice(context, &desc, size, 64, root_of(device), &memory));
    return {{memory_kind::ze_device, device}, {memory, std::bind_front(zeMemFree, context)}, size};
}

} // namespace ucxze::test
