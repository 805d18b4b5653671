// What an application sees through UCP with default settings.
#include "test/support/fixtures/conversation.h"
#include "test/support/support.h"

#include <poll.h>

namespace ucxze::test
{
namespace
{

SUITE_OVER(ucp_pairs, all_pairs());

SUITE_TAGS(ucp_pairs, "exhaustive");

TEST_P(ucp_pairs, every_operation_between_processes)
{
    on_two_ranks([pair = GetParam()](peer_channel& channel, int rank) {
        conversation talk(channel, rank);
        const memory_place from(pair.source);
        const memory_place to(pair.destination, other_device());
        for (const operation how : all_operations) {
            for (const size_t size : usual_sizes) {
                const carried bytes = talk.move(how, to, from, size);
                TRACE(operation_names[size_t(how)] << " of " << size << " bytes");
                if (pair.source == ze_device || pair.destination == ze_device) {
                    EXPECT_GE(bytes.by_gpu, size);
                } else if (!from.on_gpu() && !to.on_gpu()) {
                    EXPECT_EQ(bytes.by_gpu, 0U);
                }
            }
        }
    });
}

TEST_P(ucp_pairs, a_process_sends_to_itself)
{
    const ucp_stack ucp;
    for (const size_t size : usual_sizes) {
        TRACE(size << " bytes");
        const app_buffer source(GetParam().source, size, 3);
        const app_buffer destination(GetParam().destination, size, 1);
        // The message waits, unexpected, for every other receive.
        ucs_status_ptr_t early = size % 2 == 0 ? ucp.receive(destination) : nullptr;
        ucs_status_ptr_t sent = ucp.send(source);
        ucp_worker_progress(ucp.worker());
        ASSERT_OK(ucp.wait_all({size % 2 == 0 ? early : ucp.receive(destination), sent}));
        EXPECT_HOLDS(destination, source);
    }
}

// As NIXL's transfers within one agent are.
TEST(ucp_choice, ze_copy_serves_an_endpoint_to_self_that_handles_errors)
{
    SKIP_BEFORE_UCX(19);
    const ucp_stack ucp({.error_mode = UCP_ERR_HANDLING_MODE_PEER});
    const app_buffer source(ze_host, mib);
    const app_buffer destination(ze_device, mib);
    const auto memh = ucp.map(source);
    const auto key = ucp.unpack(ucp.pack(memh.get()));
    const traffic counted(transport_id::ze_copy);
    EXPECT_OK(ucp.wait(ucp.post(rma_op::get, destination, source.address(), key.get())));
    EXPECT_HOLDS(destination, source);
    EXPECT_EQ(counted.ops(), 1U);
}

TEST(ucp_choice, ze_ipc_carries_large_device_messages)
{
    on_two_ranks([](peer_channel& channel, int rank) {
        conversation talk(channel, rank);
        for (const operation how : all_operations) {
            for (const int device : {0, other_device()}) {
                for (const size_t size : {mib, 8 * mib + 1}) {
                    const carried bytes = talk.move(how, {ze_device, device}, ze_device, size);
                    TRACE(operation_names[size_t(how)] << " of " << size << " bytes to device "
                                                       << device);
                    EXPECT_EQ(bytes.by_ipc, size);
                    EXPECT_EQ(bytes.by_copy, 0U);
                }
            }
        }
    });
}

TEST(ucp_choice, ze_ipc_carries_puts_and_gets_of_any_local_memory)
{
    on_two_ranks([](peer_channel& channel, int rank) {
        devices();
        conversation talk(channel, rank);
        for (const memory_kind local : all_kinds) {
            for (const size_t size : {64 * kib, mib}) {
                TRACE(local << ", " << size << " bytes");
                EXPECT_EQ(talk.move(operation::put, ze_device, local, size).by_ipc, size);
                EXPECT_EQ(talk.move(operation::get, local, ze_device, size).by_ipc, size);
            }
        }
    });
}

TEST(ucp_fallback, data_is_staged_where_imports_fail)
{
    on_two_ranks([](peer_channel& channel, int rank) {
        loader_spy spy;
        spy.refuse_imports();
        conversation talk(channel, rank);
        expect_staging(talk);
        const size_t refusals = spy.take().refusals;
        EXPECT_GT(refusals + channel.exchange(refusals), 0U);
        take_messages("ZE_RESULT_ERROR_INVALID_ARGUMENT");
    });
}

TEST(ucp_fallback, ze_copy_alone_serves_shared_memory_and_tcp)
{
    for (const char* transports : {"UCX_TLS=sm,self,ze_copy", "UCX_TLS=tcp,ze_copy"}) {
        TRACE(transports);
        const scoped_variables setting({transports});
        on_two_ranks([](peer_channel& channel, int rank) {
            conversation talk(channel, rank);
            expect_staging(talk);
        });
    }
}

TEST(ucp_reuse, reallocated_buffers_never_yield_old_bytes)
{
    on_two_ranks([](peer_channel& channel, int rank) {
        conversation talk(channel, rank);
        for (const operation how : all_operations) {
            for (const size_t size : {3 * mib, 3 * mib, 5 * mib, 2 * mib, 2 * mib}) {
                EXPECT_EQ(talk.move(how, ze_device, ze_device, size).by_ipc, size);
            }
            for (int round = 0; round < 3; ++round) {
                talk.move(how, ze_device, ze_device, 512 * kib); // from the driver's pool
            }
        }
    });
}

TEST(ucp_flow, thousands_of_messages_outstanding_in_both_directions)
{
    on_two_ranks([](peer_channel& channel, int) {
        const ucp_stack ucp(channel);
        constexpr size_t count = 2000;
        const auto size_of = [](size_t i) { return i % 50 == 0 ? 300 * kib : 1 + i % 700; };
        size_t total = 0;
        for (size_t i = 0; i < count; ++i) {
            total += size_of(i);
        }
        const app_buffer outgoing(ze_device, total);
        const app_buffer incoming({ze_device, other_device()}, total);
        std::vector<ucs_status_ptr_t> requests;
        for (size_t i = 0, offset = 0; i < count; offset += size_of(i++)) {
            requests.push_back(ucp.send({outgoing.data() + offset, size_of(i)}, i));
            requests.push_back(ucp.receive({incoming.data() + offset, size_of(i)}, i));
        }
        EXPECT_OK(ucp.wait_all(requests));
        EXPECT_HOLDS(incoming, channel.exchange(outgoing.seed()));
    });
}

TEST_TAGS(ucp_flow, a_fence_orders_puts_and_a_flush_delivers_them, "ordering");
TEST(ucp_flow, a_fence_orders_puts_and_a_flush_delivers_them)
{
    on_two_ranks([](peer_channel& channel, int rank) {
        const ucp_stack ucp(channel);
        const app_buffer target(ze_device, 4 * mib);
        const ucp_window window(ucp, channel, rank, target);
        const app_buffer first(pageable, target.size());
        const app_buffer second(ze_device, target.size());
        if (rank == 0) {
            ucs_status_ptr_t earlier = ucp.post(rma_op::put, first, window.address(), window.key());
            EXPECT_OK(ucp_worker_fence(ucp.worker()));
            ucs_status_ptr_t later = ucp.post(rma_op::put, second, window.address(), window.key());
            EXPECT_OK(ucp.flush());
            channel.send(second.seed());
            channel.barrier();
            EXPECT_OK(ucp.wait_all({earlier, later}));
        } else {
            EXPECT_HOLDS(target, channel.receive<uint64_t>());
            channel.barrier();
        }
    });
}

void sleep_until_done(const ucp_stack& ucp, ucs_status_ptr_t request)
{
    pollfd event{-1, POLLIN, 0};
    CHECKED(ucp_worker_get_efd(ucp.worker(), &event.fd));
    while (UCS_PTR_IS_PTR(request) && ucp_request_check_status(request) == UCS_INPROGRESS) {
        if (ucp_worker_progress(ucp.worker()) == 0 &&
            ucp_request_check_status(request) == UCS_INPROGRESS &&
            ucp_worker_arm(ucp.worker()) == UCS_OK) {
            ASSERT_EQ(poll(&event, 1, 1000 * patience.count()), 1) << "a wake-up was lost";
        }
    }
    EXPECT_OK(ucp.wait(request));
}

TEST_TAGS(ucp_flow, workers_that_sleep_on_their_event_fd_get_every_message, "threads");
TEST(ucp_flow, workers_that_sleep_on_their_event_fd_get_every_message)
{
    for (const char* transports : {"UCX_TLS", "UCX_TLS=tcp,ze_copy"}) {
        const scoped_variables setting({transports});
        on_two_ranks([](peer_channel& channel, int rank) {
            const ucp_stack ucp(channel, {.features = UCP_FEATURE_TAG | UCP_FEATURE_WAKEUP});
            for (const size_t size : {size_t{8}, 100 * kib, 8 * mib}) {
                const app_buffer buffer(ze_device, size);
                sleep_until_done(ucp, rank == 0 ? ucp.send(buffer) : ucp.receive(buffer));
                const uint64_t other_seed = channel.exchange(buffer.seed());
                EXPECT_HOLDS(buffer, rank == 0 ? buffer.seed() : other_seed);
            }
        });
    }
}

SUITE_TAGS(ucp_large, "large");

TEST(ucp_large, a_device_message_and_one_from_pageable_memory)
{
    on_two_ranks([](peer_channel& channel, int rank) {
        conversation talk(channel, rank);
        const memory_place to(ze_device, other_device());
        EXPECT_EQ(talk.move(operation::tag, to, ze_device, 256 * mib).by_ipc, 256 * mib);
        EXPECT_GE(talk.move(operation::tag, to, pageable, 64 * mib).by_gpu, 64 * mib);
    });
}

} // namespace
} // namespace ucxze::test
