// What UCP does that UCT's interface does not say, and what we do about it. The tests in test/ucx
// run into these on the installed UCP; those that affect only speed show in the benchmark. Any
// thread may call.
#pragma once

#include "base/memory/place.h"
#include "base/util/clock.h"
#include "ucx/release/abi.h"

namespace ucxze::ucp_habits
{

// ---- Whether the caller is UCP

// UCP gives every interface an error handler of its own.
bool is_opening(const uct_iface_params_t& params);

// Only UCP asks for a buffer's flags, which the installed interface lacks. Before it had those, it
// asked for just these fields.
inline bool is_detecting(const abi::mem_attr& attributes)
{
    constexpr uint64_t earlier = UCT_MD_MEM_ATTR_FIELD_MEM_TYPE | UCT_MD_MEM_ATTR_FIELD_SYS_DEV |
                                 UCT_MD_MEM_ATTR_FIELD_BASE_ADDRESS |
                                 UCT_MD_MEM_ATTR_FIELD_ALLOC_LENGTH;
    return UCXZE_UCX_SINCE(22) ? (attributes.field_mask & abi::mem_attr::field_mem_flags) != 0
                               : attributes.field_mask == earlier;
}

// UCP asks for the path's bandwidth when it compares an endpoint's lanes, and not when it costs a
// copy of its own. Before there was one, it named no memory for lanes.
inline bool is_comparing_lanes(const abi::perf_attr& perf)
{
#if UCXZE_UCX_SINCE(19)
    return (perf.field_mask & abi::perf_attr::field_path_bandwidth) != 0;
#else
    return (perf.field_mask & abi::perf_attr::field_local_memory_type) == 0;
#endif
}

// Only UCP names a device when it unpacks a key, though that may be the unknown one.
inline bool names_device(const abi::rkey_unpack_params& params)
{
    return (params.field_mask & abi::rkey_unpack_params::field_sys_device) != 0;
}

// Before 1.19, every caller is taken for UCP.
inline bool is_unpacking(const abi::rkey_unpack_params& params)
{
    return !UCXZE_UCX_SINCE(19) || names_device(params);
}

// It knows the device only for a rendezvous, whose key serves one message.
inline ucs_sys_device_t device_of_message(const abi::rkey_unpack_params& params)
{
    return names_device(params) ? params.sys_device : UCS_SYS_DEVICE_ID_UNKNOWN;
}

// ---- Memory types

// UCP uses memcpy on pinned and shared memory, and leaves only device memory to us. So it is told
// "device" where a memcpy would take migrating memory from under an engine, and where UCP is built
// with assertions and would abort on the true type.
bool must_take_for_device_memory(const place& where);

// ib claims device memory wherever the xe module is loaded, and then fails without a dma-buf. UCP
// stages a buffer that lacks this flag.
constexpr uint8_t offered_to_network_cards = 1; // UCS_MEM_FLAG_REGISTRABLE
constexpr bool can_be_told_to_stage = UCXZE_UCX_SINCE(22);

// ---- Lanes and protocols

// UCP leaves a domain with this flag out of the endpoints for its own staging copies.
constexpr uint64_t not_for_its_own_copies = UCXZE_UCX_SINCE(21) ? UCT_MD_FLAG_RKEY_PTR : 0;
// Earlier releases leave out only an interface that cannot reach itself.
constexpr bool ipc_may_reach_itself = UCXZE_UCX_SINCE(21);

// With tags and wake-up, UCP takes no lane without this event, though we never receive.
constexpr uint64_t event_for_tag_lanes = UCT_IFACE_FLAG_EVENT_RECV;

// From unpacking a key, this makes UCP take another route for that buffer. Any other error fails
// it.
constexpr ucs_status_t take_another_route = UCS_ERR_UNREACHABLE;

// UCP splits a message over all lanes within UCX_MULTI_LANE_MAX_RATIO (4) of the fastest. A worker
// reaches itself through both our transports, on the same engines, so a split only doubles the
// cost. ze_copy therefore claims this multiple of its bandwidth when lanes are compared. Between
// two workers, it is unreachable to UCP for the same reason.
constexpr double sole_lane_factor = 8;

// UCP asks what a short copy of shared memory costs, but then uses memcpy.
inline memory_kind in_short_copy(memory_kind kind)
{
    return kind == memory_kind::shared ? memory_kind::pinned : kind;
}

// UCP registers its staging fragments, so we pin them.
inline memory_kind in_staging_fragment(memory_kind kind)
{
    return kind == memory_kind::pageable ? memory_kind::pinned : kind;
}

// With these, a domain needs no key, so UCP copies without registering. ze_copy also names no type
// as cached, so that a registration ends when its owner unmaps it, and never outlives the memory.
constexpr uint64_t copies_without_registering = UCT_MD_FLAG_REG | UCT_MD_FLAG_ALLOC;

// From a query, this makes UCP go on to ask the next domain.
constexpr ucs_status_t not_our_memory = UCS_ERR_INVALID_ADDR;

// UCP posts a stream of rendezvous copies at most one to each progress, which would never fill a
// batch. So for a moment after each, progress leaves the engines alone. It belongs to one
// interface.
class post_stream
{
public:
    void note_post()
    {
        last_ = steady::now();
        first_ = std::exchange(has_begun_, true) ? first_ : last_;
    }

    bool is_going_on()
    {
        // Less than an engine takes for any copy, so that one which comes alone loses nothing.
        constexpr auto longest_gap = std::chrono::microseconds(2);
        constexpr auto longest_stream = std::chrono::microseconds(50);
        has_begun_ =
            has_begun_ && steady::now() < std::min(last_ + longest_gap, first_ + longest_stream);
        return has_begun_;
    }

private:
    bool has_begun_ = false;
    steady::time_point first_;
    steady::time_point last_;
};

// ---- Failures that UCP ignores

// UCP takes a failed short copy, or a failed copy of a staging fragment, for delivered data. This
// goes into copy_request::ignored_by for those.
constexpr const char* name = "UCP";

// UCP passes ze_copy a memory handle only for its staging fragments.
inline bool is_staging_fragment(const uct_iov_t& iov)
{
    return iov.memh != UCT_MEM_HANDLE_NULL;
}

// Under RNDV_SCHEME=get_ppln, UCP also ignores a failed get into a fragment: from that completion's
// callback, it copies the fragment on with the same completion. Nothing tells us the scheme, which
// ucp_config_modify can set, so we watch for the copy instead.
class failure_watch
{
public:
    // For as long as a failed completion is being counted down on this thread.
    explicit failure_watch(const uct_completion_t& failed);
    failure_watch(const failure_watch&) = delete;
    failure_watch& operator=(const failure_watch&) = delete;
    ~failure_watch();

    // For each copy of a fragment. Ends the process if it would pass on what never arrived.
    static void check_fragment(const uct_completion_t* completion);

private:
    const uct_completion_t* const outer_;
};

} // namespace ucxze::ucp_habits
