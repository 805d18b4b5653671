#pragma once

#include "test/support/fixtures/rig.h"
#include "test/support/fixtures/two_cards.h"

namespace ucxze::test
{

/// Leaves a put of the importer's under way, on an engine that has stalled. Returns its seed.
inline uint64_t start_stalled_put(remote_site& importer, const offer& target)
{
    return importer.call([=](site& there) {
        const offer source = there.share({first_card, target.size});
        const remote_start start = there.hold(target);
        simulator()->hold_copies();
        EXPECT_EQ(there.uct.post(rma_op::put, there.buffer(source), start, nullptr),
                  UCS_INPROGRESS);
        return source.seed;
    });
}

} // namespace ucxze::test
