// Memory that the application frees while the plugin knows of it.
#include "test/support/fixtures/conversation.h"
#include "test/support/support.h"

#include <algorithm>
#include <thread>

namespace ucxze::test
{
namespace
{

using namespace std::chrono_literals;

SUITE_TAGS(frees, "ordering threads");

TEST(frees, the_driver_is_never_asked_about_memory_that_no_operation_names)
{
    on_two_ranks([](peer_channel& channel, int rank) {
        const ucp_stack ucp(channel);
        const auto exchange = [&](const bare_buffer& buffer) {
            const local_span whole(buffer.data(), buffer.size());
            buffer.fill(rank);
            CHECKED(ucp.wait(rank == 0 ? ucp.send(whole) : ucp.receive(whole)));
            EXPECT_HOLDS(buffer, 0);
        };
        const std::array<bare_buffer, 3> earlier{{{0, 100'004}, {0, 3 * mib}, {0, 100'004}}};
        std::ranges::for_each(earlier, exchange);
        const bare_buffer later(0, 100'004);
        channel.barrier();
        loader_spy spy;
        exchange(later);
        std::this_thread::sleep_for(500ms); // two sweeps
        const std::vector<const void*> asked = spy.take().queried;
        EXPECT_FALSE(asked.empty());
        for (const bare_buffer& buffer : earlier) {
            EXPECT_EQ(std::ranges::count(asked, buffer.data()), 0);
        }
        channel.barrier();
    });
}

TEST(frees, one_of_memory_that_a_peer_imports_is_heard_of_inside_the_call)
{
    in_fresh_process({"ZESIM_PROFILE=bmg"}, [] {
        void* callback = nullptr;
        zeDriverGetExtensionFunctionAddress(devices()[0].driver, "zexMemFreeRegisterCallbackExt",
                                            &callback);
        if (callback == nullptr) {
            GTEST_SKIP() << "needs the driver's free callback";
        }
        on_two_ranks([](peer_channel& channel, int rank) {
            conversation talk(channel, rank);
            std::optional buffer = app_buffer(ze_device, 5 * mib);
            talk.move(operation::get, *buffer);
            const uint64_t relays = event_count("relays");
            const bool is_imported = relays + channel.exchange(relays) == 0;
            const uint64_t before = event_count("frees_noticed");
            buffer.reset();
            if (rank == 1 && is_imported) {
                EXPECT_EQ(event_count("frees_noticed"), before + 1);
            }
        });
    });
}

TEST(frees, three_threads_each_allocate_exchange_and_free)
{
    on_two_ranks([](peer_channel& channel, int rank) {
        const ucp_stack ucp(channel, {.thread_mode = UCS_THREAD_MODE_MULTI});
        in_threads(3, [&](int thread) {
            for (uint64_t round = 0; round < 60; ++round) {
                const bare_buffer outgoing(0, 500'000);
                const bare_buffer incoming(0, 500'000);
                const uint64_t seed = (round * 3 + thread) * 2;
                outgoing.fill(seed + rank);
                ASSERT_OK(ucp.wait_all({ucp.receive({incoming.data(), incoming.size()}, thread),
                                        ucp.send({outgoing.data(), outgoing.size()}, thread)}));
                ASSERT_HOLDS(incoming, seed + 1 - rank);
            }
        });
    });
}

} // namespace
} // namespace ucxze::test
