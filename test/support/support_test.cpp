// The checks that other suites rely on must themselves be able to fail.
#include "test/support/support.h"

#include <ucs/debug/log_def.h>

namespace ucxze::test
{
namespace
{

template <class Body>
void expect_peer_to_fail(const char* reason, Body body)
{
    const process_result result = peer_process([body](peer_channel&) { body(); }).outcome();
    EXPECT_EQ(result.status, 1);
    EXPECT_FALSE(lines_with(result.output, reason).empty()) << "no mention of " << reason;
}

SUITE_TAGS(support, "no_driver");

TEST(support, buffers_show_a_wrong_byte_and_an_overrun)
{
    for (const memory_kind kind : all_kinds) {
        TRACE(kind);
        app_buffer buffer({kind, other_device()}, 1000, 3);
        EXPECT_HOLDS(buffer, buffer.seed());
        buffer.write({static_cast<uint8_t>(~buffer.read()[7])}, 7);
        EXPECT_EQ(buffer.mismatch(buffer.seed()), "wrong bytes from offset 7 to 8 of 1000");
        buffer.write(pattern(fresh_seed(), 8), buffer.size());
        EXPECT_EQ(buffer.mismatch(buffer.seed()), "the guard after the buffer was overwritten");
    }
}

TEST(support, a_failed_expectation_fails_a_peer)
{
    expect_peer_to_fail("planted", [] { ADD_FAILURE() << "planted"; });
}

TEST(support, a_warning_fails_a_test)
{
    expect_peer_to_fail("unexpected message: planted", [] { ucs_warn("planted"); });
}

TEST(support, a_leak_line_fails_a_test)
{
    expect_peer_to_fail("unexpected message: LEAK", [] { std::fputs("LEAK planted\n", stderr); });
}

TEST(support, a_simulator_violation_fails_a_test)
{
    SKIP_UNLESS_SIMULATED();
    expect_peer_to_fail("driver: ", [] {
        void* freed = allocate(ze_device, 4 * mib).get();
        zeMemFree(devices()[0].context, freed);
    });
}

TEST(support, a_peer_has_its_own_variables_and_can_be_paused)
{
    peer_process peer(
        [](peer_channel& parent) {
            EXPECT_EQ(variable("COLOUR"), "green");
            parent.send(parent.receive<int>() + 1);
        },
        {"COLOUR=green"});
    peer.process().pause();
    peer.channel().send(41);
    EXPECT_FALSE(peer.channel().readable(std::chrono::milliseconds(50)));
    peer.process().resume();
    EXPECT_EQ(peer.channel().receive<int>(), 42);
}

} // namespace
} // namespace ucxze::test
