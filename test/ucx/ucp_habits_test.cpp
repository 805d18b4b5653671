// Habits of src/ucx/ucp_habits.h, held against the installed UCP. Those about ignored failures
// are in base/device/call_fault_test.cpp, and that about network cards in copy/rdma_test.cpp.
#include "test/support/fixtures/conversation.h"
#include "test/support/support.h"
#include "ucx/ucp_habits.h"

#include <cstring>

namespace ucxze::test
{
namespace
{

/// Stands between UCX and ze_copy, and notes what UCP passes.
class copy_spy
{
public:
    copy_spy()
    {
        seen = {};
        open_md_ = std::exchange(component().md_open, open_md);
        open_iface_ = std::exchange(transport().iface_open, open_iface);
    }
    ~copy_spy()
    {
        component().md_open = open_md_;
        transport().iface_open = open_iface_;
    }
    copy_spy(const copy_spy&) = delete;
    copy_spy& operator=(const copy_spy&) = delete;

    static inline struct {
        std::vector<std::string> error_handlers; ///< the library of each
        int detections, other_queries, lane_estimates, other_estimates, fragments, other_copies;
    } seen;

private:
    static abi::component& component()
    {
        return *reinterpret_cast<abi::component*>(find_component("ze_cpy"));
    }
    static abi::tl& transport()
    {
        return *ucs_container_of(component().tl_list.next, abi::tl, list);
    }

    static ucs_status_t open_md(abi::component* self, const char* name, const void* config,
                                abi::md** opened)
    {
        static abi::md_ops ours;
        static abi::md_ops spied;
        CHECKED(open_md_(self, name, config, opened));
        spied = ours = *std::exchange((*opened)->ops, &spied);
        spied.mem_query = [](abi::md* md, const void* address, size_t length,
                             abi::mem_attr* asked) {
            ++(ucp_habits::is_detecting(*asked) ? seen.detections : seen.other_queries);
            return ours.mem_query(md, address, length, asked);
        };
        return UCS_OK;
    }

    static ucs_status_t open_iface(abi::md* md, uct_worker_h worker,
                                   const uct_iface_params_t* params,
                                   const abi::iface_config* config, uct_iface_h* opened)
    {
        static abi::iface_internal_ops ours;
        static abi::iface_internal_ops spied;
        static uct_ep_get_zcopy_func_t get;
        Dl_info handler{};
        dladdr(reinterpret_cast<void*>(params->err_handler), &handler);
        seen.error_handlers.emplace_back(handler.dli_fname != nullptr ? handler.dli_fname : "");
        CHECKED(open_iface_(md, worker, params, config, opened));
        spied = ours =
            *std::exchange(reinterpret_cast<abi::base_iface*>(*opened)->internal_ops, &spied);
        spied.iface_estimate_perf = [](uct_iface_h iface, abi::perf_attr* perf) {
            ++(ucp_habits::is_comparing_lanes(*perf) ? seen.lane_estimates : seen.other_estimates);
            return ours.iface_estimate_perf(iface, perf);
        };
        get = std::exchange((*opened)->ops.ep_get_zcopy,
                            [](uct_ep_h ep, const uct_iov_t* iov, size_t count, uint64_t remote,
                               uct_rkey_t key, uct_completion_t* completion) {
                                ++(ucp_habits::is_staging_fragment(*iov) ? seen.fragments
                                                                         : seen.other_copies);
                                return get(ep, iov, count, remote, key, completion);
                            });
        return UCS_OK;
    }

    static inline decltype(abi::component::md_open) open_md_;
    static inline decltype(abi::tl::iface_open) open_iface_;
};

/// Returns the bytes that ze_ipc carried.
uint64_t send_to_self(const ucp_stack& ucp)
{
    const app_buffer source(ze_device, 4 * mib);
    const app_buffer destination(ze_device, source.size());
    const traffic ipc(transport_id::ze_ipc);
    EXPECT_OK(ucp.wait_all({ucp.receive(destination), ucp.send(source)}));
    EXPECT_HOLDS(destination, source);
    return ipc.bytes();
}

TEST(ucp_habits, its_error_handler_its_detection_and_its_lane_estimates_can_be_told)
{
    const copy_spy spy;
    const ucp_stack ucp;
    send_to_self(ucp);
    ASSERT_FALSE(spy.seen.error_handlers.empty());
    for (const std::string& library : spy.seen.error_handlers) {
        EXPECT_PRED_FORMAT2(testing::IsSubstring, "libucp", library);
    }
    EXPECT_GT(spy.seen.detections, 0);
    EXPECT_EQ(spy.seen.other_queries, 0);
    EXPECT_GT(spy.seen.lane_estimates, 0);
    EXPECT_GT(spy.seen.other_estimates, 0);
}

TEST(ucp_habits, it_passes_a_handle_for_staging_fragments_and_for_nothing_else)
{
    SKIP_BEFORE_UCX(18);
    {
        const copy_spy spy;
        send_to_self(ucp_stack());
        EXPECT_GT(spy.seen.other_copies, 0);
        EXPECT_EQ(spy.seen.fragments, 0);
    }
    const scoped_variables setting({"UCX_TLS=sm,ze_copy"});
    on_two_ranks([](peer_channel& channel, int rank) {
        const copy_spy spy;
        conversation(channel, rank).move(operation::tag, {ze_device, 4 * mib});
        EXPECT_GT(spy.seen.fragments + channel.exchange(spy.seen.fragments), 0);
        EXPECT_EQ(spy.seen.other_copies, 0);
    });
}

TEST(ucp_habits, it_splits_a_message_over_lanes_unless_one_is_several_times_as_fast)
{
    SKIP_BEFORE_UCX(21);
    const scoped_variables equal({"UCX_ZE_LOCAL_BW=400GBs", "UCX_ZE_IPC_BW=400GBs"});
    EXPECT_EQ(send_to_self(ucp_stack()), 0U);
    const scoped_variables setting(
        {"UCX_MULTI_LANE_MAX_RATIO=" + std::to_string(4 * ucp_habits::sole_lane_factor)});
    EXPECT_GT(send_to_self(ucp_stack()), 0U) << "sole_lane_factor may no longer be needed";
}

TEST_TAGS(ucp_habits, it_is_told_the_true_type_of_pinned_memory_unless_it_has_assertions,
          "other_programs");
TEST(ucp_habits, it_is_told_the_true_type_of_pinned_memory_unless_it_has_assertions)
{
    const std::vector<std::string> lines =
        lines_with(run_command({"ucx_info", "-b"}).output, "#define ENABLE_ASSERT");
    const bool has_assertions = !lines.empty() && lines[0].ends_with('1');
    EXPECT_EQ(type_seen_by(ucp_stack(), app_buffer(ze_host, kib)),
              has_assertions ? UCS_MEMORY_TYPE_ZE_DEVICE : UCS_MEMORY_TYPE_ZE_HOST);
}

} // namespace
} // namespace ucxze::test
