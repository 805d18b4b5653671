#include "tools/info/binding.h"

#include <gtest/gtest.h>

#include <set>

namespace ucxze::info
{
namespace
{

TEST(binding, the_ranks_of_a_group_get_the_first_positions_whether_in_blocks_or_in_turn)
{
    for (unsigned groups = 1; groups <= 4; ++groups) {
        for (unsigned share = 1; share <= 12; ++share) {
            for (const bool is_in_turn : {false, true}) {
                std::set<std::pair<unsigned, unsigned>> taken;
                for (unsigned rank = 0; rank < groups * share; ++rank) {
                    const unsigned group = is_in_turn ? rank % groups : rank / share;
                    const unsigned position =
                        position_in_group(rank, groups * share, group, groups);
                    EXPECT_LT(position, share);
                    EXPECT_TRUE(taken.emplace(group, position).second)
                        << rank << " of " << groups << " x " << share;
                }
            }
        }
    }
}

} // namespace
} // namespace ucxze::info
