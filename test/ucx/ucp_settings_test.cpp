// What UCP does with GPU memory when nothing is set for it, or only what a site has always set.
#include "test/support/fixtures/conversation.h"
#include "test/support/fixtures/rig.h"

namespace ucxze::test
{
namespace
{

constexpr size_t large = 4 * mib;
constexpr const char* pipelining = "UCX_RMA_PPLN_ENABLE=y"; // for puts and gets

/// The most copies to or from a GPU that either rank makes for one transfer.
uint64_t copies_for(conversation& talk, peer_channel& channel, operation how, kind_pair pair,
                    size_t size)
{
    const traffic copy(ze_copy);
    talk.move(how, pair.destination, pair.source, size);
    const uint64_t own = copy.ops() - copy.ops(route_id::host);
    return std::max(own, channel.exchange(own));
}

/// Both ranks are fresh processes, whose first context was read before the plugin loaded.
template <class Body>
void between_fresh_ranks(const variable_list& variables, Body body)
{
    in_fresh_process(variables, [body] {
        on_two_ranks([body](peer_channel& channel, int rank) {
            devices();
            conversation talk(channel, rank);
            body(talk, channel);
        });
    });
}

TEST(ucp_settings, large_transfers_are_pipelined_without_ze_ipc_and_over_tcp)
{
    SKIP_BEFORE_UCX(22);
    for (const char* transports : {"UCX_TLS=sm,self,ze_copy", "UCX_TLS=tcp"}) {
        TRACE(transports);
        between_fresh_ranks(
            {transports, pipelining}, [](conversation& talk, peer_channel& channel) {
                for (const operation how : all_operations) {
                    for (const kind_pair pair : {kind_pair{ze_device, ze_device},
                                                 {ze_device, pageable},
                                                 {pageable, ze_device},
                                                 {ze_device, ze_host},
                                                 {ze_host, ze_device}}) {
                        EXPECT_LE(copies_for(talk, channel, how, pair, large), large / (256 * kib))
                            << operation_names[size_t(how)] << " " << pair;
                    }
                }
            });
    }
}

TEST(ucp_settings, a_small_put_needs_no_rendezvous_and_so_no_answer)
{
    SKIP_BEFORE_UCX(22);
    const scoped_variables setting({"UCX_TLS=sm,self,ze_copy", pipelining});
    on_two_ranks([](peer_channel& channel, int rank) {
        const ucp_stack ucp(channel);
        const app_buffer buffer(ze_device, 4 * kib);
        const uint64_t seed = channel.exchange(buffer.seed());
        const ucp_window window(ucp, channel, rank, buffer);
        EXPECT_OK(window.transfer(rma_op::put, {buffer.data(), 8}));
        if (rank == 0) {
            EXPECT_EQ(ucp.post(rma_op::put, buffer, window.address(), window.key()), nullptr);
            EXPECT_OK(ucp.flush());
        }
        channel.barrier();
        EXPECT_HOLDS(buffer, rank == 0 ? buffer.seed() : seed);
    });
}

void check_that_a_later_put_ends_no_flush(const ucp_options& options)
{
    on_two_ranks([options](peer_channel& channel, int rank) {
        const ucp_stack ucp(channel, options);
        const app_buffer buffer(ze_device, 4 * mib);
        const app_buffer word(ze_device, 8);
        const uint64_t seed = channel.exchange(buffer.seed());
        const ucp_window first(ucp, channel, rank, buffer);
        const ucp_window second(ucp, channel, rank, word);
        EXPECT_OK(second.transfer(rma_op::put, word)); // ends the wire-up
        if (rank == 0) {
            const ucp_request_param_t none{};
            std::vector puts{ucp.post(rma_op::put, buffer, first.address(), first.key())};
            ucs_status_ptr_t flush = ucp_ep_flush_nbx(ucp.ep(), &none);
            while (UCS_PTR_IS_PTR(flush) && ucp_request_check_status(flush) == UCS_INPROGRESS &&
                   puts.size() < 1000) {
                puts.push_back(ucp.post(rma_op::put, word, second.address(), second.key()));
                ucp_worker_progress(ucp.worker());
                ::usleep(100);
            }
            EXPECT_OK(ucp.wait(flush));
            channel.send(true);
            ::usleep(20'000); // with no progress, so that nothing more arrives
            EXPECT_OK(ucp.wait_all(puts));
            EXPECT_OK(ucp.flush());
        } else {
            channel.receive<bool>();
            EXPECT_HOLDS(buffer, seed);
        }
        channel.barrier();
    });
}

// MPI_Rput is a put and a flush, so a program posts such operations without knowing.
TEST(ucp_settings, a_later_put_does_not_end_a_flush)
{
    const scoped_variables setting({"UCX_TLS=tcp"});
    check_that_a_later_put_ends_no_flush({});
}

TEST(ucp_settings, nor_with_pipelining_where_threads_or_errors_are_handled)
{
    SKIP_BEFORE_UCX(22);
    const scoped_variables setting({"UCX_TLS=tcp", pipelining});
    check_that_a_later_put_ends_no_flush({.thread_mode = UCS_THREAD_MODE_MULTI});
    check_that_a_later_put_ends_no_flush({.error_mode = UCP_ERR_HANDLING_MODE_PEER});
}

TEST(ucp_settings, a_list_that_leaves_us_out_is_extended)
{
    for (const char* setting : {"UCX_TLS=sm,self", "UCX_TLS=sm,self,ze_ipc",
                                "TEST_UCP_MODIFY=TLS=posix,self", "UCX_ACC_DEVICES=ze_ipc"}) {
        TRACE(setting);
        between_fresh_ranks({setting}, [](conversation& talk, peer_channel&) {
            for (const operation how : all_operations) {
                talk.move(how, ze_device, ze_device, 8);
                EXPECT_EQ(talk.move(how, ze_device, ze_device, large).by_ipc, large);
            }
        });
    }
}

TEST(ucp_settings, they_reach_a_context_that_is_made_with_no_configuration)
{
    in_fresh_process({"UCX_TLS=self"}, [] {
        ucp_params_t params{};
        params.field_mask = UCP_PARAM_FIELD_FEATURES;
        params.features = UCP_FEATURE_TAG;
        ucp_context_h context = nullptr;
        CHECKED(ucp_init(&params, nullptr, &context));
        ucp_context_attr_t attributes{};
        attributes.field_mask = UCP_ATTR_FIELD_MEMORY_TYPES;
        CHECKED(ucp_context_query(context, &attributes));
        EXPECT_NE(attributes.memory_types & UCS_BIT(UCS_MEMORY_TYPE_ZE_DEVICE), 0U);
        ucp_cleanup(context);
    });
}

TEST(ucp_settings, a_list_that_forbids_us_is_obeyed_with_a_warning_once_a_gpu_is_in_use)
{
    in_fresh_process({"UCX_TLS=^ze"}, [] {
        const ucp_stack ucp;
        expect_message_arrives(ucp, pageable, mib);
        EXPECT_EQ(take_complaints(), std::vector<std::string>{});
        devices();
        expect_one_message({"UCX_TLS=^ze", "take ze out"});
    });
}

} // namespace
} // namespace ucxze::test
