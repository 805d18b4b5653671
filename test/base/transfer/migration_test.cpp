// Shared memory, which Intel's driver moves between host and device as a whole.
#include "test/support/support.h"

#include <sys/uio.h>
#include <unistd.h>

namespace ucxze::test
{
namespace
{

bool is_on_host(const app_buffer& buffer)
{
    char byte = 0;
    const iovec into{&byte, 1};
    const iovec from{buffer.base(), 1};
    return process_vm_readv(getpid(), &into, 1, &from, 1, 0) == 1;
}

/// As a kernel of the application's would.
void use_on_device(const app_buffer& buffer)
{
    char byte = 0;
    read_device(buffer.place().device, &byte, buffer.base(), 1);
}

class migration : public testing::Test
{
protected:
    void SetUp() override
    {
        if (is_on_host({ze_managed, kib})) {
            GTEST_SKIP() << "needs shared memory that migrates";
        }
    }
};

SUITE_TAGS(migration, "ordering");

TEST_F(migration, memory_is_copied_where_it_is_and_stays_there)
{
    const uct_stack uct;
    for (const memory_kind kind : all_kinds) {
        for (const size_t size : {size_t{24}, 300 * kib, 5 * mib + 1}) {
            for (const bool on_host : {true, false}) {
                for (const bool is_written : {true, false}) {
                    TRACE(size << " bytes " << (is_written ? "from " : "to ") << kind
                               << (on_host ? ", on the host" : ", on the device"));
                    const app_buffer shared(ze_managed, size, 3);
                    const app_buffer other(kind, size, 1);
                    const app_buffer& source = is_written ? other : shared;
                    const app_buffer& destination = is_written ? shared : other;
                    if (on_host) {
                        shared.touch();
                    }
                    const traffic counted(transport_id::ze_copy);
                    ASSERT_OK(uct.copy(rma_op::put, destination, source));
                    EXPECT_EQ(is_on_host(shared), on_host);
                    EXPECT_HOLDS(destination, source);
                    EXPECT_EQ(counted.ops(), 1U);
                    EXPECT_EQ(counted.bytes(), size);
                }
            }
        }
    }
}

TEST_F(migration, the_application_may_move_it_to_and_fro_during_a_copy)
{
    const uct_stack uct;
    for (const memory_kind kind : {pageable, ze_host, ze_device}) {
        for (const bool ends_on_host : {true, false}) {
            for (const int calm_calls : {0, 1, 3}) {
                TRACE("from " << kind << ", after " << calm_calls << " calls of progress");
                const app_buffer source(kind, 6 * mib);
                const app_buffer shared(ze_managed, source.size());
                counted_completion copy;
                copy.posted(uct.post(rma_op::put, source, shared, &copy));
                for (int moves = 0; moves < 4 && !copy.done(); ++moves) {
                    for (int call = 0; call < calm_calls; ++call) {
                        uct.progress();
                    }
                    shared.touch();
                    if (!ends_on_host || moves % 2 == 0) {
                        use_on_device(shared);
                    }
                }
                ASSERT_OK(uct.wait(copy));
                EXPECT_HOLDS(shared, source);
            }
        }
    }
}

TEST_F(migration, a_write_that_an_engine_makes_between_two_calls_is_repeated)
{
    SKIP_UNLESS_SIMULATED();
    const uct_stack uct;
    const app_buffer source(ze_device, mib);
    const app_buffer shared(ze_managed, mib);
    counted_completion copy;
    held_copies held(1);
    copy.posted(uct.post(rma_op::put, source, shared, &copy));
    wait_until("the copy to be submitted",
               [&] { return uct.progress(), simulator()->pending() > 0; });
    shared.touch();
    held.release();
    wait_until("the engine", [] { return simulator()->pending() == 0; });
    use_on_device(shared); // which overwrites what the engine has written
    ASSERT_OK(uct.wait(copy));
    EXPECT_HOLDS(shared, source);
}

TEST_F(migration, a_download_does_not_take_it_back_from_the_device)
{
    const uct_stack uct;
    const app_buffer source(ze_device, 6 * mib);
    const app_buffer shared(ze_managed, source.size());
    shared.touch();
    counted_completion copy;
    copy.posted(uct.post(rma_op::put, source, shared, &copy));
    use_on_device(shared);
    ASSERT_OK(uct.wait(copy));
    EXPECT_FALSE(is_on_host(shared));
    EXPECT_HOLDS(shared, source);
}

TEST_F(migration, ucp_leaves_it_on_the_device_for_messages_of_any_size)
{
    on_two_ranks([](peer_channel& channel, int rank) {
        const ucp_stack ucp(channel);
        for (const size_t size : {size_t{8}, 3 * kib, 3 * mib}) {
            const app_buffer buffer(ze_managed, size);
            const uint64_t other_seed = channel.exchange(buffer.seed());
            ASSERT_OK(ucp.wait(rank == 0 ? ucp.send(buffer) : ucp.receive(buffer)));
            EXPECT_FALSE(is_on_host(buffer)) << size << " bytes";
            EXPECT_HOLDS(buffer, rank == 0 ? buffer.seed() : other_seed);
        }
    });
}

} // namespace
} // namespace ucxze::test
