// The parts of ze_base that deal with host memory alone.
#include "base/cpu_copy.h"
#include "base/host_ranges.h"

#include <gtest/gtest.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <random>

namespace ucxze
{
namespace
{

std::vector<std::byte> random_bytes(size_t size)
{
    std::mt19937 random(size);
    std::vector<std::byte> bytes(size);
    std::ranges::generate(bytes, [&random] { return static_cast<std::byte>(random()); });
    return bytes;
}

uintptr_t address_of(const void* pointer)
{
    return reinterpret_cast<uintptr_t>(pointer);
}

TEST(streaming_copies, move_exactly_their_bytes_at_any_alignment)
{
    const std::vector<std::byte> source = random_bytes(128);
    for (const auto copy : {write_streaming, read_streaming}) {
        for (size_t from = 0; from < 17; ++from) {
            for (size_t to = 0; to < 17; ++to) {
                for (const size_t bytes : {0, 1, 15, 16, 17, 47, 100}) {
                    std::vector<std::byte> expected(source.size());
                    std::vector<std::byte> target = expected;
                    std::copy_n(&source[from], bytes, &expected[to]);
                    copy(&target[to], &source[from], bytes);
                    ASSERT_EQ(target, expected) << bytes << " bytes from " << from << " to " << to;
                }
            }
        }
    }
}

TEST(copy_crews, finish_every_job_or_take_none)
{
    constexpr size_t share = 10007;
    std::array<cpu_job, 16> jobs;
    const std::vector<std::byte> source = random_bytes(jobs.size() * share);
    std::vector<std::byte> target(source.size());
    EXPECT_FALSE(copy_crew(0).take(jobs[0]));
    {
        copy_crew crew(3);
        for (size_t i = 0; i < jobs.size(); ++i) {
            jobs[i].to = &target[i * share];
            jobs[i].from = &source[i * share];
            jobs[i].bytes = share;
            ASSERT_TRUE(crew.take(jobs[i]));
        }
    }
    EXPECT_TRUE(std::ranges::all_of(jobs, [](const cpu_job& job) { return job.is_done.load(); }));
    EXPECT_EQ(target, source);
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
