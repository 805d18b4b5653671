// Memory that the application frees while the plugin knows of it.
#include "test/support/fixtures/conversation.h"
#include "test/support/fixtures/two_cards.h"

#include <sys/resource.h>

#include <algorithm>
#include <thread>

namespace ucxze::test
{
namespace
{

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

TEST(frees, a_later_piece_of_an_iov_that_is_allocated_anew_carries_its_own_bytes)
{
    in_fresh_process({"UCX_ZE_CPU_MAP=y", "ZESIM_PROFILE=pvc"}, [] {
        const ucp_stack ucp;
        constexpr size_t piece = 200;
        const app_buffer first(ze_device, piece);
        for (int round = 0; round < 12; ++round) {
            const app_buffer second(ze_device, 3 * mib);
            app_buffer whole(pageable, 2 * piece);
            const byte_vector start = whole.read();
            ucp_dt_iov_t pieces[] = {{first.data(), piece}, {second.data(), piece}};
            local_span scattered(pieces, 2);
            scattered.is_iov = true;
            ASSERT_OK(round % 2 == 0 ? ucp.wait_all({ucp.receive(whole), ucp.send(scattered)})
                                     : ucp.wait_all({ucp.receive(scattered), ucp.send(whole)}));
            EXPECT_EQ(std::memcmp(second.read().data(), &whole.read()[piece], piece), 0) << round;
            wait_for_service();
        }
        take_messages("stay on an engine");
    });
}

TEST_TAGS(frees, the_memory_is_available_when_the_call_returns, "own_machine");
TEST(frees, the_memory_is_available_when_the_call_returns)
{
    SKIP_UNLESS_SIMULATED();
    const variable_list small_card{"ZESIM_PROFILE=bmg", "ZESIM_CARDS=2", "ZESIM_CAPACITY=80M"};
    const auto send_free_and_allocate = [](peer_channel& channel, int rank) {
        const ucp_stack ucp(channel);
        const traffic ipc(transport_id::ze_ipc);
        for (size_t round = 0; round < 10; ++round) {
            const allocation large = allocate(ze_device, (48 + round) * mib);
            const app_buffer part(ze_device, large, mib);
            const uint64_t seed = channel.exchange(part.seed());
            ASSERT_OK(ucp.wait(rank == 0 ? ucp.send(part) : ucp.receive(part)));
            ASSERT_HOLDS(part, rank == 0 ? part.seed() : seed);
        }
        EXPECT_GT(ipc.bytes() + channel.exchange(ipc.bytes()), 9 * mib);
    };
    on_two_ranks_with(small_card, send_free_and_allocate);
    // As drivers before 25.40, which have no free callback.
    const scoped_variables old({"ZESIM_FAIL=zeDriverGetExtensionFunctionAddress:1:0x78000004:99"});
    on_two_ranks_with(small_card, send_free_and_allocate);
}

TEST_TAGS(frees, a_process_that_sleeps_with_many_live_buffers_does_nothing,
          "own_machine large unsanitized");
TEST(frees, a_process_that_sleeps_with_many_live_buffers_does_nothing)
{
    in_fresh_process({}, [] {
        const ucp_stack ucp;
        const app_buffer to(ze_host, 64);
        std::vector<bare_buffer> live;
        while (live.size() < 5000) {
            const bare_buffer& from = live.emplace_back(0, to.size());
            from.fill(live.size());
            ASSERT_OK(ucp.wait_all({ucp.receive(to), ucp.send({from.data(), from.size()})}));
            ASSERT_HOLDS(to, live.size());
        }
        std::this_thread::sleep_for(1s);
        const auto switches = [] {
            rusage used{};
            getrusage(RUSAGE_SELF, &used);
            return used.ru_nvcsw;
        };
        loader_spy spy;
        const long before = switches();
        std::this_thread::sleep_for(2s);
        EXPECT_LE(switches() - before, 5);
        EXPECT_TRUE(spy.take().queried.empty());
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
