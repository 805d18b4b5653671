// The addresses that need no question to the driver.
#include "base/memory/host_ranges.h"

#include <gtest/gtest.h>
#include <sys/mman.h>
#include <unistd.h>

#include <thread>

namespace ucxze
{
namespace
{

uintptr_t address_of(const void* pointer)
{
    return reinterpret_cast<uintptr_t>(pointer);
}

TEST(known_host_ranges, hold_the_heap_the_image_and_the_callers_stack)
{
    static int in_image;
    const host_ranges known;
    const void* grown = sbrk(4096);
    EXPECT_TRUE(known.contain(address_of(nullptr)));
    EXPECT_TRUE(known.contain(address_of(grown)));
    EXPECT_TRUE(known.contain(address_of(&in_image)));
    EXPECT_TRUE(known.contain(address_of(__builtin_frame_address(0))));
    std::thread([&] { EXPECT_TRUE(known.contain(address_of(__builtin_frame_address(0)))); }).join();
}

TEST(known_host_ranges, leave_mappings_to_the_driver)
{
    const host_ranges known;
    void* reserved = mmap(nullptr, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    EXPECT_FALSE(known.contain(address_of(reserved)));
    EXPECT_FALSE(known.contain(0xff00000000000000));
    munmap(reserved, 4096);
}

} // namespace
} // namespace ucxze
