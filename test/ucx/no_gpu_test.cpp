// Processes that have no GPU, or no use for one, beside those that do.
#include "test/support/fixtures/conversation.h"
#include "test/support/fixtures/library_copies.h"
#include "test/support/support.h"

namespace ucxze::test
{
namespace
{

/// Rank `host_rank` has host memory only, and calls zeInit first if told to.
void talk_with_a_gpu(const variable_list& its_variables, bool calls_init = true)
{
    for (const int host_rank : {0, 1}) {
        const auto body = [host_rank, calls_init](peer_channel& channel, int rank) {
            if (rank == host_rank && calls_init) {
                zeInit(ZE_INIT_FLAG_GPU_ONLY);
            }
            conversation talk(channel, rank);
            for (const memory_kind kind : {ze_device, ze_host, ze_managed}) {
                for (const operation how : all_operations) {
                    for (const size_t size : {size_t{8}, 20 * kib, 2 * mib + 1}) {
                        TRACE(operation_names[size_t(how)] << " of " << size << " with " << kind);
                        talk.move(how, app_buffer(rank == host_rank ? pageable : kind, size));
                    }
                }
            }
            uint32_t count = 0;
            if (rank == host_rank && !calls_init) {
                EXPECT_EQ(zeDriverGet(&count, nullptr), ZE_RESULT_ERROR_UNINITIALIZED);
            }
        };
        peer_process host([=](peer_channel& parent) { body(parent, host_rank); }, its_variables);
        body(host.channel(), 1 - host_rank);
    }
}

TEST(no_gpu, a_process_that_has_not_started_the_driver_does_not_for_a_peer)
{
    talk_with_a_gpu({}, false);
}

TEST_TAGS(no_gpu, a_node_without_one_does_every_operation_over_tcp_too, "faults");
TEST(no_gpu, a_node_without_one_does_every_operation_over_tcp_too)
{
    SKIP_UNLESS_SIMULATED();
    for (const char* transports : {"UCX_TLS=all", "UCX_TLS=tcp"}) {
        const scoped_variables setting({transports});
        talk_with_a_gpu({"ZESIM_CARDS=0"});
    }
}

TEST_TAGS(no_gpu, nor_is_a_driver_needed, "faults");
TEST(no_gpu, nor_is_a_driver_needed)
{
    SKIP_UNLESS_SIMULATED();
    talk_with_a_gpu({"ZE_ENABLE_ALT_DRIVERS=/nonexistent/libze_driver.so"});
    talk_with_a_gpu({"ZESIM_FAIL=zeInit:1:0x78000001:999"});
}

TEST_TAGS(no_gpu, nor_is_the_loader, "no_driver other_programs");
TEST(no_gpu, nor_is_the_loader)
{
    const plugin_without_loader plugin;
    const process_result info = run_command({"ucx_info", "-d"}, {plugin.setting, quick_start()});
    EXPECT_EQ(info.status, 0);
    EXPECT_EQ(lines_with(info.output, "Transport: ze_copy").size(), 1U) << info.output;
    EXPECT_EQ(complaints_in(info.output), "");
    talk_with_a_gpu({plugin.setting}, false);
}

} // namespace
} // namespace ucxze::test
