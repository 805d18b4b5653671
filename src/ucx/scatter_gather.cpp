#include "ucx/scatter_gather.h"

#if UCXZE_UCX_SINCE(22)
namespace ucxze::scatter_gather
{
namespace
{

// The handles are left out: see ucp_habits::is_staging_fragment.
ucs_status_t post_each(uct_ep_put_zcopy_func_t post, uct_ep_h endpoint, void* const* buffers,
                       const size_t* lengths, const uint64_t* remote_addresses,
                       const uct_rkey_t* rkeys, const size_t* counts, const size_t* strides,
                       size_t count, uct_completion_t* completion)
{
    int in_progress = 0;
    ucs_status_t status = UCS_OK;
    for (size_t element = 0; element < count; ++element) {
        const size_t blocks = counts != nullptr ? counts[element] : 1;
        for (size_t block = 0; block < blocks && !UCS_STATUS_IS_ERR(status); ++block) {
            const size_t offset = strides != nullptr ? block * strides[element] : 0;
            const uct_iov_t local{static_cast<char*>(buffers[element]) + offset, lengths[element],
                                  UCT_MEM_HANDLE_NULL, 0, 1};
            status = post(endpoint, &local, 1, remote_addresses[element] + offset,
                          rkeys != nullptr ? rkeys[element] : UCT_INVALID_RKEY, completion);
            in_progress += status == UCS_INPROGRESS ? 1 : 0;
        }
    }
    if (in_progress == 0 || (completion == nullptr && UCS_STATUS_IS_ERR(status))) {
        return status;
    }
    // Earlier elements still use the completion, which therefore carries a later one's refusal.
    if (completion != nullptr) {
        completion->count += in_progress - 1;
        uct_completion_update_status(completion, UCS_STATUS_IS_ERR(status) ? status : UCS_OK);
    }
    return UCS_INPROGRESS;
}

} // namespace

ucs_status_t query(uct_iface_h iface, abi::iface_attr* attributes) noexcept
{
    // UCP cuts longer lists, and makes two arrays of this length for each part.
    constexpr size_t most_elements = 4096;
    const ucs_status_t status = abi::uct_iface_base_query_v2(iface, attributes);
    if ((attributes->field_mask & abi::iface_attr::field_max_put_sgl_zcopy_count) != 0) {
        attributes->max_put_sgl_zcopy_count = most_elements;
    }
#if UCXZE_UCX_SINCE(23)
    if ((attributes->field_mask & abi::iface_attr::field_max_get_sgl_zcopy_count) != 0) {
        attributes->max_get_sgl_zcopy_count = most_elements;
    }
#endif
    if ((attributes->field_mask & abi::iface_attr::field_cap_flags) != 0) {
        attributes->cap.flags |=
            abi::iface_attr::flag_put_sgl_zcopy | abi::iface_attr::flag_get_sgl_zcopy;
    }
    return status;
}

ucs_status_t put(uct_ep_h endpoint, void* const* buffers, const size_t* lengths,
                 const uct_mem_h* /*memhs*/, const uint64_t* remote_addresses,
                 const uct_rkey_t* rkeys, const size_t* counts, const size_t* strides, size_t count,
                 uct_completion_t* completion)
{
    return post_each(uct_ep_put_zcopy, endpoint, buffers, lengths, remote_addresses, rkeys, counts,
                     strides, count, completion);
}

ucs_status_t get(uct_ep_h endpoint, void* const* buffers, const size_t* lengths,
                 const uct_mem_h* /*memhs*/, const uint64_t* remote_addresses,
                 const uct_rkey_t* rkeys, const size_t* counts, const size_t* strides, size_t count,
                 uct_completion_t* completion)
{
    return post_each(uct_ep_get_zcopy, endpoint, buffers, lengths, remote_addresses, rkeys, counts,
                     strides, count, completion);
}

} // namespace ucxze::scatter_gather
#endif
