#include "base/engine/cpu_copy.h"

#include <gtest/gtest.h>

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

} // namespace
} // namespace ucxze
