// Several threads at once, at each level of sharing. These also run under ThreadSanitizer.
#include "test/support/support.h"

namespace ucxze::test
{
namespace
{

constexpr int thread_count = 4;
constexpr int rounds = 12;

/// Allocates for each round, so that addresses pass from thread to thread.
void for_each_round(int thread,
                    const std::function<void(const app_buffer& to, const app_buffer& from)>& move)
{
    constexpr std::array sizes{size_t{24}, 20 * kib, mib + 1};
    for (int round = 0; round < rounds; ++round) {
        const size_t size = sizes[round % sizes.size()];
        const app_buffer source({all_kinds[(thread + round) % 4], round % device_count()}, size, 1);
        const app_buffer destination({ze_device, thread % device_count()}, size);
        TRACE("thread " << thread << ", round " << round);
        move(destination, source);
        EXPECT_HOLDS(destination, source);
    }
}

SUITE_TAGS(threads, "threads");

TEST(threads, each_with_its_own_ze_copy_interface)
{
    const memory_domain keeps_counters(transport_id::ze_copy);
    const traffic counted(transport_id::ze_copy);
    in_threads(thread_count, [](int thread) {
        const uct_stack uct;
        for_each_round(thread, [&](const app_buffer& to, const app_buffer& from) {
            EXPECT_OK(uct.copy(both_directions[thread % 2], to, from));
        });
    });
    EXPECT_EQ(counted.ops(), uint64_t{thread_count} * rounds);
}

TEST(threads, importing_the_same_buffers_through_ze_ipc)
{
    memory_owner owner;
    const std::array buffers{owner.offer(ze_device, 3 * mib), owner.offer(ze_device, 5000),
                             owner.offer({ze_device, other_device()}, mib)};
    in_threads(thread_count, [&](int thread) {
        uct_stack uct(transport_id::ze_ipc);
        uct.connect(owner.address());
        for (int round = 0; round < rounds; ++round) {
            const offered_buffer& remote = buffers[round % buffers.size()];
            const remote_key key = uct.unpack(remote.key);
            const app_buffer local({all_kinds[thread], thread % device_count()}, remote.size);
            EXPECT_OK(uct.transfer(rma_op::get, local, {remote.address, key.get()}));
            EXPECT_HOLDS(local, remote.seed);
        }
    });
}

void send_to_self(const ucp_stack& ucp, int thread)
{
    for_each_round(thread, [&](const app_buffer& to, const app_buffer& from) {
        EXPECT_OK(ucp.wait_all({ucp.receive(to, thread), ucp.send(from, thread)}));
    });
}

TEST(threads, each_with_its_own_ucp_context)
{
    in_threads(thread_count, [](int thread) { send_to_self(ucp_stack(), thread); });
}

TEST(threads, sharing_one_ucp_worker)
{
    const ucp_stack ucp({.thread_mode = UCS_THREAD_MODE_MULTI});
    ucp_worker_attr_t attributes{};
    attributes.field_mask = UCP_WORKER_ATTR_FIELD_THREAD_MODE;
    CHECKED(ucp_worker_query(ucp.worker(), &attributes));
    if (attributes.thread_mode != UCS_THREAD_MODE_MULTI) {
        GTEST_SKIP() << "this UCX was built without --enable-mt";
    }
    in_threads(thread_count, [&](int thread) { send_to_self(ucp, thread); });
}

} // namespace
} // namespace ucxze::test
