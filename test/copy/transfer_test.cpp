// ze_copy moves the right bytes by the right route.
#include "test/support/support.h"

namespace ucxze::test
{
namespace
{

void expect_zcopy(const uct_stack& uct, rma_op direction, const app_buffer& destination,
                  const app_buffer& source)
{
    TRACE(direction << " of " << source.size() << " bytes from " << source.place() << " to "
                    << destination.place());
    watched_copy watch(transport_id::ze_copy);
    ASSERT_OK(uct.copy(direction, destination, source));
    EXPECT_HOLDS(destination, source);
    EXPECT_EQ(watch.fault(destination, source, source.size()), "");
}

SUITE_OVER(copy_pairs, all_pairs());

TEST_P(copy_pairs, zcopy_at_every_size_and_odd_offsets)
{
    const uct_stack uct;
    for (const size_t size : usual_sizes) {
        for (const rma_op direction : both_directions) {
            const app_buffer source(GetParam().source, size, size % 13);
            const app_buffer destination(GetParam().destination, size, size % 7);
            expect_zcopy(uct, direction, destination, source);
            EXPECT_HOLDS(source, source.seed());
        }
    }
}

TEST_P(copy_pairs, short_operations_finish_before_they_return)
{
    const uct_stack uct;
    for (const unsigned size : {0, 1, 8, 257, 8200, 100001}) {
        for (const rma_op direction : both_directions) {
            TRACE(direction << " of " << size << " bytes");
            app_buffer source(GetParam().source, size, 1);
            const app_buffer destination(GetParam().destination, size, 3);
            const uint64_t sent = source.seed();
            watched_copy watch(transport_id::ze_copy);
            ASSERT_OK(direction == rma_op::put
                          ? uct_ep_put_short(uct.ep(), source.data(), size, destination.address(),
                                             UCT_INVALID_RKEY)
                          : uct_ep_get_short(uct.ep(), destination.data(), size, source.address(),
                                             UCT_INVALID_RKEY));
            source.fill();
            EXPECT_HOLDS(destination, sent);
            EXPECT_EQ(watch.fault(destination, source, size), "");
        }
    }
}

TEST_P(copy_pairs, registered_buffers)
{
    const uct_stack uct;
    app_buffer source(GetParam().source, mib + 1, 5);
    const app_buffer destination(GetParam().destination, mib + 1, 9);
    const auto source_memh = uct.register_memory(source);
    const auto destination_memh = uct.register_memory(destination);
    local_span local(source);
    local.memh = source_memh.get();
    ASSERT_OK(uct.transfer(rma_op::put, local, destination));
    EXPECT_HOLDS(destination, source);
    wait_for_service(); // for any pins
    source.fill();
    watched_copy watch(transport_id::ze_copy);
    ASSERT_OK(uct.transfer(rma_op::put, local, destination));
    EXPECT_HOLDS(destination, source);
    EXPECT_EQ(watch.fault(destination, source, source.size()), "");
}

SUITE_TAGS(copy_devices, "threads");

TEST(copy_devices, one_interface_serves_every_pair_of_devices)
{
    SKIP_UNLESS_SEVERAL_DEVICES();
    const uct_stack uct;
    for (int from = 0; from < device_count(); ++from) {
        for (int to = 0; to < device_count(); ++to) {
            for (const size_t size : {size_t{24}, mib + 3}) {
                const app_buffer source({ze_device, from}, size, 1);
                expect_zcopy(uct, rma_op::put, {{ze_device, to}, size, 2}, source);
                expect_zcopy(uct, rma_op::get, {{ze_managed, to}, size}, source);
            }
        }
        expect_zcopy(uct, rma_op::put, {{ze_device, from}, mib}, {pageable, mib});
        expect_zcopy(uct, rma_op::get, {ze_host, mib}, {{ze_device, from}, mib});
    }
}

TEST(copy_iov, the_count_multiplies_the_length_and_none_is_empty)
{
    const uct_stack uct;
    const app_buffer source(ze_host, 3000);
    const app_buffer destination(ze_device, 3000);
    const uct_iov_t iov{source.data(), 1000, UCT_MEM_HANDLE_NULL, 1000, 3};
    for (const size_t count : {0, 1}) {
        counted_completion completion;
        completion.posted(uct_ep_put_zcopy(uct.ep(), &iov, count, destination.address(),
                                           UCT_INVALID_RKEY, &completion));
        ASSERT_OK(uct.wait(completion));
        EXPECT_HOLDS(destination, count == 0 ? destination : source);
    }
}

SUITE_TAGS(copy_large, "large");

TEST(copy_large, pageable_memory_through_devices_and_back)
{
    const uct_stack uct;
    const size_t size = 256 * mib;
    const app_buffer source(pageable, size, 1);
    const app_buffer first(ze_device, size, 2);
    const app_buffer second({ze_device, other_device()}, size);
    const app_buffer pinned(ze_host, size, 3);
    const app_buffer* from = &source;
    for (const app_buffer* to : {&first, &second, &pinned}) {
        watched_copy watch(transport_id::ze_copy);
        ASSERT_OK(uct.copy(rma_op::put, *to, *from));
        EXPECT_EQ(watch.fault(*to, *from, size), "");
        EXPECT_HOLDS(*to, source);
        from = to;
    }
}

TEST(copy_large, device_to_pageable_memory)
{
    const size_t size = 70 * mib + 1;
    expect_zcopy(uct_stack(), rma_op::get, {pageable, size, 7}, {ze_device, size, 1});
}

} // namespace
} // namespace ucxze::test
