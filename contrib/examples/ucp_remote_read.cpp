// Reads a peer's device memory as NIXL's UCX back end does: both sides register a pool of blocks
// once, the reader posts a get for each block and one flush, and both sleep on the event fd.
#include "ucp_pair.h"

#include <algorithm>

int main()
{
    constexpr size_t block = 256 << 10;
    constexpr size_t blocks = 32;
    constexpr size_t size = block * blocks;
    ucp_pair pair(UCP_FEATURE_RMA | UCP_FEATURE_AM | UCP_FEATURE_WAKEUP);
    const bool is_reader = pair.rank() == 0;
    gpu device(pair.rank());
    char* pool = device.upload(message_of(pair.rank(), size));

    ucp_mem_map_params_t range{};
    range.field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH;
    range.address = pool;
    range.length = size;
    ucp_mem_h registered = nullptr;
    UCP(ucp_mem_map(pair.context, &range, &registered));
    void* packed = nullptr;
    size_t packed_size = 0;
    UCP(ucp_rkey_pack(pair.context, registered, &packed, &packed_size));
    const std::string their_key = pair.exchange({static_cast<const char*>(packed), packed_size});
    ucp_rkey_buffer_release(packed);
    const uint64_t their_pool =
        std::stoull(pair.exchange(std::to_string(reinterpret_cast<uintptr_t>(pool))));

    if (is_reader) {
        ucp_rkey_h key = nullptr;
        UCP(ucp_ep_rkey_unpack(pair.ep, their_key.data(), &key));
        ucp_request_param_t with_handle{};
        with_handle.op_attr_mask = UCP_OP_ATTR_FIELD_MEMH;
        with_handle.memh = registered;
        // The blocks land in reverse order.
        std::vector<ucs_status_ptr_t> requests;
        requests.reserve(blocks + 1);
        for (size_t offset = 0; offset < size; offset += block) {
            requests.push_back(ucp_get_nbx(pair.ep, pool + size - block - offset, block,
                                           their_pool + offset, key, &with_handle));
        }
        const ucp_request_param_t defaults{};
        requests.push_back(ucp_ep_flush_nbx(pair.ep, &defaults));
        pair.sleeps = 0;
        for (ucs_status_ptr_t request : requests) {
            pair.wait(request);
        }
        ucp_rkey_destroy(key);

        const std::vector<char> theirs = message_of(1, size);
        const std::vector<char> ours = device.download(pool, size);
        for (size_t offset = 0; offset < size; offset += block) {
            require(
                std::equal(&theirs[offset], &theirs[offset] + block, &ours[size - block - offset]),
                "a block is wrong");
        }
        std::printf("%zu blocks of %zu bytes matched, after %u sleeps\n", blocks, block,
                    pair.sleeps);
    }
    pair.barrier();
    UCP(ucp_mem_unmap(pair.context, registered));
    return 0;
}
