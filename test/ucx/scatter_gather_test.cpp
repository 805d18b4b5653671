// One put of many blocks, as NIXL makes for a KV cache.
#include "src/ucx/release/abi.h"
#include "test/support/fixtures/rig.h"

#include <cstring>
#include <numeric>
#include <random>

#if UCXZE_UCX_SINCE(22)
namespace ucxze::test
{
namespace
{

/// Each block of `from` goes to another block of the target.
struct shuffled_blocks {
    shuffled_blocks(const app_buffer& from, uint64_t target, size_t size)
        : lengths(from.size() / size, size), expected(from.size())
    {
        std::vector<size_t> places(lengths.size());
        std::iota(places.begin(), places.end(), 0);
        std::ranges::shuffle(places, std::mt19937_64(from.seed()));
        const byte_vector source = pattern(from.seed(), from.size());
        for (size_t index = 0; index < places.size(); ++index) {
            buffers.push_back(from.data() + index * size);
            addresses.push_back(target + places[index] * size);
            std::copy_n(&source[index * size], size, &expected[places[index] * size]);
        }
    }

    std::vector<void*> buffers;
    std::vector<size_t> lengths;
    std::vector<uint64_t> addresses;
    byte_vector expected;
};

ucs_status_t put(const rig& uct, const shuffled_blocks& blocks, const size_t* counts = nullptr,
                 const size_t* strides = nullptr)
{
    const std::vector<uct_rkey_t> keys(blocks.buffers.size(), uct.remote.at().key);
    counted_completion done;
    done.posted(reinterpret_cast<abi::base_iface*>(uct.iface())
                    ->internal_ops->ep_put_sgl_zcopy(
                        uct.ep(), blocks.buffers.data(), blocks.lengths.data(), nullptr,
                        blocks.addresses.data(), keys.data(), counts, strides, keys.size(), &done));
    const ucs_status_t status = uct.wait(done);
    EXPECT_OK(uct.flush());
    EXPECT_EQ(done.calls, 1);
    return status;
}

using scatter_gather = testing::TestWithParam<transport_id>;
INSTANTIATE_TEST_SUITE_P(, scatter_gather, testing::ValuesIn(both_transports),
                         testing::PrintToStringParamName());

TEST_P(scatter_gather, every_block_arrives_before_the_one_completion)
{
    const rig uct(GetParam(), size_t{300} * 1001);
    for (const app_buffer* local : {&uct.pinned, &uct.device, &uct.heap}) {
        const shuffled_blocks blocks(*local, uct.remote.at().address, 1001);
        EXPECT_OK(put(uct, blocks));
        EXPECT_HOLDS(uct.remote.buffer, blocks.expected);
    }
}

#if UCXZE_UCX_SINCE(23)
TEST_P(scatter_gather, so_does_every_block_of_a_get)
{
    const rig uct(GetParam(), size_t{300} * 1001);
    const shuffled_blocks blocks(uct.pinned, uct.remote.at().address, 1001);
    const std::vector<uct_rkey_t> keys(blocks.buffers.size(), uct.remote.at().key);
    EXPECT_OK(put(uct, blocks));
    std::memset(uct.pinned.data(), 0, uct.pinned.size());
    counted_completion done;
    done.posted(reinterpret_cast<abi::base_iface*>(uct.iface())
                    ->internal_ops->ep_get_sgl_zcopy(uct.ep(), blocks.buffers.data(),
                                                     blocks.lengths.data(), nullptr,
                                                     blocks.addresses.data(), keys.data(), nullptr,
                                                     nullptr, keys.size(), &done));
    EXPECT_OK(uct.wait(done));
    EXPECT_HOLDS(uct.pinned, uct.pinned.seed());
}
#endif

TEST_P(scatter_gather, an_element_may_repeat_at_a_stride)
{
    constexpr size_t count = 40, stride = 100;
    const rig uct(GetParam(), count * stride);
    shuffled_blocks one(uct.pinned, uct.remote.at().address, uct.pinned.size());
    one.lengths = {30};
    const byte_vector before = uct.remote.buffer.read();
    for (size_t at = 0; at < before.size(); ++at) {
        one.expected[at] = at % stride < one.lengths[0] ? one.expected[at] : before[at];
    }
    EXPECT_OK(put(uct, one, &count, &stride));
    EXPECT_HOLDS(uct.remote.buffer, one.expected);
}

TEST_P(scatter_gather, a_bad_element_fails_the_list_once_the_earlier_ones_have_ended)
{
    const rig uct(GetParam(), 8 * small);
    shuffled_blocks blocks(uct.device, uct.remote.at().address, small);
    blocks.buffers.push_back(uct.device.data());
    blocks.lengths.push_back(64 * mib);
    blocks.addresses.push_back(uct.remote.at().address);
    EXPECT_NE(put(uct, blocks), UCS_OK);
    EXPECT_HOLDS(uct.remote.buffer, blocks.expected);
    EXPECT_EQ(take_messages("67108864 bytes").size(), 1U);
}

TEST(ucp_scatter_gather, thousands_of_blocks_reach_another_process_in_a_few_launches)
{
    SKIP_UNLESS_KERNELS_RUN();
    on_two_ranks([](peer_channel& channel, int rank) {
        constexpr size_t count = 5000, size = 200;
        const ucp_stack ucp(channel);
        app_buffer buffer(ze_device, count * size);
        const ucp_window window(ucp, channel, rank, buffer);
        for (bool goes_on = true; goes_on;) {
            buffer.fill();
            channel.barrier();
            if (rank == 0) {
                const shuffled_blocks blocks(buffer, window.address(), size);
                const std::vector<ucp_rkey_h> keys(count, window.key());
                const ucp_dt_local_sgl_t local{UCP_DT_LOCAL_SGL_FIELD_BUFFERS |
                                                   UCP_DT_LOCAL_SGL_FIELD_LENGTHS,
                                               blocks.buffers.data(),
                                               blocks.lengths.data(),
                                               nullptr,
                                               nullptr,
                                               nullptr};
                const ucp_dt_remote_sgl_t remote{
                    UCP_DT_REMOTE_SGL_FIELD_REMOTE_ADDRS | UCP_DT_REMOTE_SGL_FIELD_LENGTHS |
                        UCP_DT_REMOTE_SGL_FIELD_RKEYS,
                    blocks.addresses.data(), blocks.lengths.data(), keys.data()};
                ucp_request_param_t given{};
                given.op_attr_mask = UCP_OP_ATTR_FIELD_DATATYPE |
                                     UCP_OP_ATTR_FIELD_REMOTE_DATATYPE | UCP_OP_ATTR_FIELD_REMOTE |
                                     UCP_OP_ATTR_FIELD_REMOTE_COUNT;
                given.datatype = given.remote_datatype = ucp_dt_make_sgl();
                given.remote = &remote;
                given.remote_count = count;
                EXPECT_OK(ucp.wait(ucp_put_nbx(ucp.ep(), &local, count, UCP_REMOTE_ADDR_INVALID,
                                               UCP_RKEY_INVALID, &given)));
                EXPECT_OK(ucp.flush());
                channel.send_bytes(blocks.expected);
                wait_for_service();
                // A relayed block waits for its owner, and so is alone.
                goes_on = event_count("kernel_copies") < 50 * event_count("kernel_launches") + 1 &&
                          event_count("relays") == 0 && !testing::Test::HasFailure();
            } else {
                const byte_vector expected = channel.receive_bytes();
                EXPECT_HOLDS(buffer, expected);
            }
            goes_on = channel.exchange(goes_on) && goes_on;
        }
    });
}

} // namespace
} // namespace ucxze::test
#endif
