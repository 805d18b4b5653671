// ze_ipc at UCT level, against an owner that never progresses its worker.
#include "test/support/support.h"

namespace ucxze::test
{
namespace
{

class ipc : public testing::Test
{
protected:
    ipc() { uct_.connect(owner_.address()); }

    /// A get and then a put, each checked for its bytes, route and engine.
    void expect_round_trip(memory_place place, const offered_buffer& remote)
    {
        TRACE(place << " and remote " << remote.place << ", " << remote.size << " bytes");
        const remote_key key = uct_.unpack(remote.key);
        app_buffer local(place, remote.size, remote.size % 11);
        {
            watched_copy watch(transport_id::ze_ipc);
            ASSERT_OK(uct_.transfer(rma_op::get, local, {remote.address, key.get()}));
            EXPECT_HOLDS(local, remote.seed);
            EXPECT_EQ(watch.fault(local, remote.place, remote.size), "");
        }
        local.fill();
        watched_copy watch(transport_id::ze_ipc);
        ASSERT_OK(uct_.transfer(rma_op::put, local, {remote.address, key.get()}));
        EXPECT_EQ(owner_.mismatch(remote, local.seed()), "");
        EXPECT_EQ(watch.fault(remote.place, local, remote.size), "");
    }

    memory_owner owner_;
    uct_stack uct_{transport_id::ze_ipc};
};

SUITE_TAGS(ipc, "ordering threads");

TEST_F(ipc, keeps_the_names_that_users_know)
{
    const std::vector<uct_tl_resource_desc_t> resources = uct_.resources();
    ASSERT_EQ(resources.size(), 1U);
    EXPECT_STREQ(resources[0].tl_name, "ze_ipc");
    EXPECT_STREQ(resources[0].dev_name, "ze_ipc");
}

TEST_F(ipc, carries_every_kind_of_local_memory_at_every_size)
{
    for (const memory_kind kind : all_kinds) {
        for (const size_t size : usual_sizes) {
            if (size > 0) { // UCT registers no empty range
                const offered_buffer remote = owner_.offer(ze_device, size, size % 5);
                expect_round_trip(kind, remote);
                owner_.withdraw(remote);
            }
        }
    }
}

TEST_F(ipc, an_empty_transfer_changes_nothing)
{
    const offered_buffer remote = owner_.offer(ze_device, 64);
    const remote_key key = uct_.unpack(remote.key);
    const app_buffer local(ze_device, 64);
    for (const rma_op direction : both_directions) {
        EXPECT_OK(uct_.transfer(direction, {local.data(), 0}, {remote.address, key.get()}));
    }
    EXPECT_HOLDS(local, local.seed());
    EXPECT_EQ(owner_.mismatch(remote, remote.seed), "");
}

TEST_F(ipc, joins_every_pair_of_devices)
{
    SKIP_UNLESS_SEVERAL_DEVICES();
    for (int theirs = 0; theirs < device_count(); ++theirs) {
        for (int ours = 0; ours < device_count(); ++ours) {
            expect_round_trip({ze_device, ours}, owner_.offer({ze_device, theirs}, mib + 1, 3));
        }
        expect_round_trip(ze_host, owner_.offer({ze_device, theirs}, 100));
    }
}

TEST_F(ipc, reaches_slices_of_neighbouring_small_allocations)
{
    const std::array buffers{owner_.offer(ze_device, 3000, 1), owner_.offer(ze_device, 3000),
                             owner_.offer(ze_device, 3000, 7)};
    for (const offered_buffer& remote : buffers) {
        const remote_key key = uct_.unpack(remote.key);
        const byte_vector whole = pattern(remote.seed, remote.size);
        for (const long offset : {0, 1001, 2500}) {
            const app_buffer local(ze_device, 500);
            ASSERT_OK(uct_.transfer(rma_op::get, local, {remote.address + offset, key.get()}));
            EXPECT_HOLDS(local, byte_vector(whole.begin() + offset, whole.begin() + offset + 500));
        }
    }
}

TEST_F(ipc, imports_an_allocation_once)
{
    const offered_buffer remote = owner_.offer(ze_device, 3 * mib);
    loader_spy spy;
    for (int round = 0; round < 5; ++round) {
        const remote_key key = uct_.unpack(remote.key);
        const app_buffer local(ze_device, remote.size);
        ASSERT_OK(uct_.transfer(rma_op::get, local, {remote.address, key.get()}));
        EXPECT_HOLDS(local, remote.seed);
        EXPECT_EQ(spy.take().imports > 0, round == 0);
    }
}

TEST_F(ipc, a_reallocated_address_never_yields_old_bytes)
{
    uint64_t previous = 0;
    int returns = 0;
    for (const size_t size : {3 * mib, 3 * mib, 5 * mib, 2 * mib, 4 * kib, 4 * kib, 3 * kib}) {
        const offered_buffer remote = owner_.offer(ze_device, size);
        expect_round_trip(ze_device, remote);
        owner_.withdraw(remote);
        returns += std::exchange(previous, remote.address) == remote.address ? 1 : 0;
    }
    if (simulator() != nullptr) {
        EXPECT_GT(returns, 0) << "no address came back";
    }
}

TEST_F(ipc, a_failed_import_makes_the_key_unreachable_and_spares_the_next)
{
    const offered_buffer remote = owner_.offer(ze_device, 3 * mib);
    {
        loader_spy spy;
        spy.refuse_imports();
        EXPECT_EQ(uct_.unpack(remote.key).status(), UCS_ERR_UNREACHABLE);
        EXPECT_GT(spy.take().refusals, 0U);
        take_messages("ZE_RESULT_ERROR_INVALID_ARGUMENT");
    }
    expect_round_trip(ze_device, owner_.offer(ze_device, 3 * mib));
}

using ipc_large = ipc;

SUITE_TAGS(ipc_large, "large");

TEST_F(ipc_large, device_to_device)
{
    expect_round_trip(ze_device, owner_.offer({ze_device, other_device()}, 256 * mib, 1));
}

TEST_F(ipc_large, pageable_memory)
{
    expect_round_trip(pageable, owner_.offer(ze_device, 70 * mib + 1));
}

} // namespace
} // namespace ucxze::test
