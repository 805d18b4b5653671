// UCP's atomics on each kind of memory.
#include "test/support/support.h"

#include <cstring>

namespace ucxze::test
{
namespace
{

const ucp_options with_atomics{.features = UCP_FEATURE_TAG | UCP_FEATURE_RMA | UCP_FEATURE_AMO32 |
                                           UCP_FEATURE_AMO64,
                               .thread_mode = UCS_THREAD_MODE_MULTI};

template <class Word>
byte_vector bytes_of(Word value)
{
    byte_vector bytes(sizeof value);
    std::memcpy(bytes.data(), &value, sizeof value);
    return bytes;
}

ucs_status_t apply(const ucp_stack& ucp, ucp_atomic_op_t op, const void* operand, size_t size,
                   uint64_t address, ucp_rkey_h key, void* reply)
{
    ucp_request_param_t params{};
    params.op_attr_mask =
        UCP_OP_ATTR_FIELD_DATATYPE | (reply != nullptr ? UCP_OP_ATTR_FIELD_REPLY_BUFFER : 0);
    params.datatype = ucp_dt_make_contig(size);
    params.reply_buffer = reply;
    return ucp.wait(ucp_atomic_op_nbx(ucp.ep(), op, operand, 1, address, key, &params));
}

/// Rank 0 works on the first word of rank 1's buffer, with its operands in that kind of memory too.
template <class Word>
void expect_each_operation(const ucp_stack& ucp, peer_channel& channel, int rank, memory_kind kind)
{
    Word word = Word(0x0123456789abcdef);
    app_buffer target(kind, sizeof word);
    target.write(bytes_of(word));
    const ucp_window window(ucp, channel, rank, target);
    const auto step = [&](ucp_atomic_op_t op, Word operand, Word outcome, bool fetches,
                          Word swapped_in = 0) {
        TRACE("operation " << op << " on " << sizeof word << " bytes");
        if (rank == 0) {
            app_buffer given(kind, sizeof word), reply(kind, sizeof word);
            given.write(bytes_of(operand));
            reply.write(bytes_of(swapped_in));
            EXPECT_OK(apply(ucp, op, given.data(), sizeof word, window.address(), window.key(),
                            fetches ? reply.data() : nullptr));
            EXPECT_OK(ucp.flush());
            EXPECT_HOLDS(reply, bytes_of(fetches ? word : swapped_in));
        }
        word = outcome;
        channel.barrier();
        EXPECT_EQ(rank == 1 ? target.mismatch(bytes_of(word)) : "", "");
        channel.barrier();
    };
    for (const bool fetches : {false, true}) {
        step(UCP_ATOMIC_OP_ADD, ~Word{5}, word + ~Word{5}, fetches);
        step(UCP_ATOMIC_OP_AND, ~Word{0xf0f}, word & ~Word{0xf0f}, fetches);
        step(UCP_ATOMIC_OP_OR, 0x1101, word | 0x1101, fetches);
        step(UCP_ATOMIC_OP_XOR, ~Word{0}, ~word, fetches);
    }
    step(UCP_ATOMIC_OP_SWAP, 77, 77, true);
    step(UCP_ATOMIC_OP_CSWAP, 76, 77, true, 5);
    step(UCP_ATOMIC_OP_CSWAP, 77, 5, true, 5);
}

SUITE_OVER(atomics, std::vector({ze_host, ze_device, ze_managed}));

TEST_P(atomics, each_operation_of_each_width)
{
    for (const char* transports : {"UCX_TLS=all", "UCX_TLS=tcp"}) {
        const scoped_variables setting({transports});
        on_two_ranks([kind = GetParam()](peer_channel& channel, int rank) {
            devices();
            const ucp_stack ucp(channel, with_atomics);
            expect_each_operation<uint32_t>(ucp, channel, rank, kind);
            expect_each_operation<uint64_t>(ucp, channel, rank, kind);
        });
    }
}

TEST_TAGS(atomic_counter, loses_no_step_of_several_workers, "threads");
TEST(atomic_counter, loses_no_step_of_several_workers)
{
    constexpr uint64_t threads = 3, steps = 200, one = 1;
    app_buffer counter(ze_device, sizeof one);
    counter.write(bytes_of(uint64_t{0}));
    std::atomic<uint64_t> sum_of_fetched = 0;
    in_threads(threads, [&](int) {
        const ucp_stack ucp(with_atomics);
        const auto memh = ucp.map(counter);
        const auto key = ucp.unpack(ucp.pack(memh.get()));
        for (uint64_t step = 0, old = 0; step < steps; ++step, sum_of_fetched += old) {
            EXPECT_OK(apply(ucp, UCP_ATOMIC_OP_ADD, &one, sizeof one, counter.address(), key.get(),
                            &old));
        }
    });
    EXPECT_HOLDS(counter, bytes_of(threads * steps));
    EXPECT_EQ(sum_of_fetched, threads * steps * (threads * steps - 1) / 2);
}

} // namespace
} // namespace ucxze::test
