// What UCX_LOG_LEVEL shows.
#include "test/support/support.h"

namespace ucxze::test
{
namespace
{

/// What three puts of pageable memory and one within the device print at that level.
std::string log_at(ucs_log_level_t level)
{
    // Raised only now: at level debug, UCX 1.22 hangs on a device that is missing from sysfs.
    return in_fresh_process({}, [level] {
        const uct_stack uct;
        const app_buffer heap(pageable, 5000);
        const app_buffer near(ze_device, 5000);
        const app_buffer far(ze_device, 5000);
        show_log_level(level);
        for (int round = 0; round < 3; ++round) {
            CHECKED(uct.copy(rma_op::put, near, heap));
        }
        CHECKED(uct.copy(rma_op::put, far, near));
        show_log_level(UCS_LOG_LEVEL_INFO);
        EXPECT_HOLDS(far, heap);
    });
}

SUITE_TAGS(logging, "own_machine");

TEST(logging, debug_says_once_why_a_buffer_took_its_route_and_trace_shows_each_operation)
{
    EXPECT_EQ(lines_with(log_at(UCS_LOG_LEVEL_INFO), "route").size(), 0U);
    const std::string debug = log_at(UCS_LOG_LEVEL_DEBUG);
    EXPECT_EQ(lines_with(debug, "is in GPU0 device memory").size(), 2U) << debug;
    EXPECT_EQ(lines_with(debug, "'staged': one buffer is pageable and not pinned").size(), 1U);
    EXPECT_EQ(lines_with(debug, "'compute': both buffers are in one device's memory").size(), 1U);
    EXPECT_EQ(lines_with(debug, "ze_copy: operation").size(), 0U);
    const std::string trace = log_at(UCS_LOG_LEVEL_TRACE);
    EXPECT_EQ(lines_with(trace, "with this process copies 5000 bytes").size(), 4U) << trace;
    EXPECT_EQ(lines_with(trace, "has ended: Success").size(), 4U);
}

} // namespace
} // namespace ucxze::test
