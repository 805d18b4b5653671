// Which GPU or tile `ucx_ze_run --bind` gives a rank.
#pragma once

#include <string>

namespace ucxze::info
{

// The ranks of a node are spread evenly over `groups` of devices, either in blocks or in turn, and
// nothing says which. Returns a number that no other rank of this group gets, in both cases.
inline unsigned position_in_group(unsigned rank, unsigned ranks, unsigned group, unsigned groups)
{
    const unsigned share = (ranks + groups - 1) / groups;
    const auto is_in_block = [&](unsigned some) { return some / share == group; };
    if (is_in_block(rank) || rank % groups != group) {
        return rank % share;
    }
    // The ranks that come in turn take what those among them that are in the block have left.
    unsigned earlier = 0;
    for (unsigned other = group; other < rank; other += groups) {
        earlier += is_in_block(other) ? 0 : 1;
    }
    for (unsigned position = 0;; ++position) {
        const bool is_taken = position < share && (group * share + position) % groups == group;
        if (!is_taken && earlier-- == 0) {
            return position;
        }
    }
}

// This process's ZE_AFFINITY_MASK, within the one that it has. Empty if there is no GPU.
std::string mask_for_rank(bool by_tile);

} // namespace ucxze::info
