#include "ucx/ucp_protocols.h"

#include "base/device/driver_start.h"
#include "ucx/release/ucp_abi.h"
#include "ucx/ucx_library.h"

#include <ucp/api/ucp.h>
#include <ucs/sys/string.h>

#include <algorithm>
#include <span>
#include <string_view>
#include <utility>

namespace ucxze::ucp_protocols
{
namespace
{

using probe = void (*)(const abi::proto_init_params*);

thread_local constinit bool costs_small_pieces = false;

bool handles_peer_errors(const abi::proto_init_params* params)
{
    using common = abi::proto_common_init_params;
    static const auto suits_endpoint = reinterpret_cast<int (*)(const common*)>(
        ucx_library::symbol("ucp_proto_common_init_check_err_handling"));
    const common without_error_handling{*params, {}};
    return suits_endpoint(&without_error_handling) == 0;
}

bool is_shared_by_threads(const abi::proto_init_params* params)
{
    static const auto query =
        reinterpret_cast<decltype(&ucp_worker_query)>(ucx_library::symbol("ucp_worker_query"));
    ucp_worker_attr_t attributes{};
    attributes.field_mask = UCP_WORKER_ATTR_FIELD_THREAD_MODE;
    query(static_cast<ucp_worker_h>(params->worker), &attributes);
    return attributes.thread_mode == UCS_THREAD_MODE_MULTI;
}

// Under RMA_PPLN_ENABLE, UCP would take a rendezvous for a put or get of any size, although a few
// messages are quicker, and for a large one even where a transport needs no help from the peer.
void rank_rendezvous(probe ucps, const abi::proto_init_params* params)
{
    // A flush only counts completions, so an operation that follows it can end it ahead of a
    // rendezvous. Other threads post such operations, and so does NIXL, which handles errors.
    // There, UCP also counts a get from a failed peer as ended twice.
    if (is_shared_by_threads(params) || handles_peer_errors(params)) {
        return;
    }
    constexpr size_t worth_a_rendezvous = 16 << 10;
    const unsigned earlier = params->ctx->length;
    ucps(params);
    const std::span candidates(params->ctx->buffer, params->ctx->length);
    const bool has_direct = std::ranges::any_of(candidates.first(earlier), [](const auto& each) {
        return each.cfg_thresh != UCS_MEMUNITS_INF;
    });
    for (abi::proto_candidate& added : candidates.subspan(earlier)) {
        if (has_direct) {
            added.cfg_thresh = UCS_MEMUNITS_INF;
        } else if (added.cfg_thresh == UCS_MEMUNITS_AUTO) {
            added.cfg_thresh = worth_a_rendezvous;
        }
    }
}

// A receive whose sender dies between the fragments of an eager message never ends, and one into
// device memory takes long enough for that to happen. A rendezvous does end.
void rank_eager_fragments(probe ucps, const abi::proto_init_params* params)
{
    const unsigned earlier = params->ctx->length;
    ucps(params);
    if (driver_start::has_happened() && handles_peer_errors(params)) {
        for (unsigned added = earlier; added < params->ctx->length; ++added) {
            params->ctx->buffer[added].cfg_thresh = UCS_MEMUNITS_INF;
        }
    }
}

// UCP has no pipeline for other datatypes, nor with error handling.
void cost_small_pieces(probe ucps, const abi::proto_init_params* params)
{
    costs_small_pieces =
        params->select_param->dt_class == UCP_DATATYPE_CONTIG && !handles_peer_errors(params);
    ucps(params);
    costs_small_pieces = false;
}

// A receiver that stages for its device gains nothing unless the sender puts, and the sender sees
// only host memory. Over TCP, UCP would rather send small messages, which are no faster.
void prefer_put(probe ucps, const abi::proto_init_params* params)
{
    const unsigned earlier = params->ctx->length;
    ucps(params);
    if (params->ctx->length == earlier || !driver_start::has_happened()) {
        return;
    }
    static const auto* const all =
        static_cast<const abi::proto* const*>(ucx_library::symbol("ucp_protocols"));
    for (abi::proto_candidate& other : std::span(params->ctx->buffer, earlier)) {
        if (other.cfg_thresh == UCS_MEMUNITS_AUTO &&
            std::string_view(all[other.proto_id]->name).starts_with("rndv/am")) {
            other.cfg_thresh = UCS_MEMUNITS_INF;
        }
    }
}

// Older releases lack some of them. `Use` tells two protocols with one wrapper apart.
template <auto Around, int Use = 0>
void wrap_probe(const char* protocol)
{
    static probe ucps = nullptr;
    auto* const found = static_cast<abi::proto*>(ucx_library::symbol(protocol));
    if (found != nullptr && found->probe != nullptr) {
        ucps = std::exchange(found->probe,
                             [](const abi::proto_init_params* params) { Around(ucps, params); });
    }
}

#if !UCXZE_UCX_SINCE(18)
// When the sender dies, a receive through a staging fragment ends with success and no data.
void avoid_staged_receives_with_peer_errors()
{
    static ucs_status_t (*ucps)(const abi::proto_init_params*) = nullptr;
    ucps = std::exchange(
        static_cast<abi::proto*>(ucx_library::symbol("ucp_rndv_rtr_mtype_proto"))->init,
        [](const abi::proto_init_params* params) {
            return handles_peer_errors(params) ? UCS_ERR_UNSUPPORTED : ucps(params);
        });
}
#endif

} // namespace

void take_over()
{
#if !UCXZE_UCX_SINCE(18)
    avoid_staged_receives_with_peer_errors();
#endif
    wrap_probe<rank_rendezvous>("ucp_put_rndv_proto");
    wrap_probe<rank_rendezvous, 1>("ucp_get_rndv_proto");
    wrap_probe<rank_eager_fragments>("ucp_eager_bcopy_multi_proto");
    wrap_probe<rank_eager_fragments, 1>("ucp_eager_sync_bcopy_multi_proto");
    wrap_probe<rank_eager_fragments, 2>("ucp_eager_zcopy_multi_proto");
    wrap_probe<prefer_put>("ucp_rndv_put_zcopy_proto");
    wrap_probe<prefer_put, 1>("ucp_rndv_put_mtype_proto");
    wrap_probe<cost_small_pieces>("ucp_rndv_am_bcopy_proto");
    wrap_probe<cost_small_pieces, 1>("ucp_rndv_am_zcopy_proto");
}

bool is_costing_small_pieces()
{
    return costs_small_pieces;
}

} // namespace ucxze::ucp_protocols
