#include "test/support/conversation.h"

#include "test/support/support.h"

namespace ucxze::test
{

carried conversation::move(operation how, memory_place to, memory_place from, size_t size)
{
    TRACE(operation_names[size_t(how)] << " of " << size << " bytes from " << from << " to " << to);
    return move(how, app_buffer(is_source(how) ? from : to, size, size % (is_source(how) ? 5 : 3)));
}

carried conversation::move(operation how, const app_buffer& buffer)
{
    const uint64_t other_seed = channel_.exchange(buffer.seed());
    const traffic copy(transport_id::ze_copy);
    const traffic ipc(transport_id::ze_ipc);
    channel_.barrier();
    EXPECT_OK(run(how, buffer));
    EXPECT_HOLDS(buffer, is_source(how) ? buffer.seed() : other_seed);
    channel_.barrier();
    const carried own{copy.bytes(), ipc.bytes(),
                      copy.bytes() - copy.bytes(route_id::host) + ipc.bytes()};
    const carried other = channel_.exchange(own);
    if (buffer.size() >= mib && own.by_ipc > 0) {
        EXPECT_EQ(ipc.ops(route_id::mapped), 0U);
    }
    return {own.by_copy + other.by_copy, own.by_ipc + other.by_ipc, own.by_gpu + other.by_gpu};
}

ucs_status_t conversation::run(operation how, const app_buffer& buffer)
{
    if (how == operation::tag) {
        return ucp_.wait(rank_ == 0 ? ucp_.send(buffer) : ucp_.receive(buffer));
    }
    if (how == operation::active_message) {
        return ucp_.wait(rank_ == 0 ? ucp_.send_active(buffer) : ucp_.receive_active(buffer));
    }
    return ucp_window(ucp_, channel_, rank_, buffer)
        .transfer(how == operation::put ? rma_op::put : rma_op::get, buffer);
}

void expect_staging(conversation& talk)
{
    for (const operation how : all_operations) {
        for (const size_t size : {size_t{100}, 3 * mib + 1}) {
            const carried bytes = talk.move(how, {ze_device, other_device()}, ze_device, size);
            EXPECT_EQ(bytes.by_ipc, 0U);
            EXPECT_EQ(bytes.by_copy, 2 * size);
        }
    }
}

} // namespace ucxze::test
