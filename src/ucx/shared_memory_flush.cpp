#include "ucx/shared_memory_flush.h"

#include "ucx/release/abi.h"

#include <atomic>
#include <map>
#include <mutex>
#include <set>
#include <string_view>

namespace ucxze
{
namespace
{

// The endpoints that have had to queue an operation since they were last found flushed. Only the
// thread that owns an interface at the time touches its endpoints.
struct backlog {
    std::mutex mutex;
    std::set<std::pair<uct_iface_h, uct_ep_h>> endpoints;
    std::atomic<bool> is_empty{true};
    std::map<const abi::component*, decltype(abi::tl::iface_open)> open_of;
    uct_iface_ops_t ucx{}; // the same for all of these transports

    static backlog& get()
    {
        static auto& only = *new backlog;
        return only;
    }

    void forget(uct_iface_h iface, uct_ep_h only = nullptr)
    {
        const std::lock_guard lock(mutex);
        if (only != nullptr) {
            endpoints.erase({iface, only});
        } else {
            std::erase_if(endpoints, [iface](const auto& each) { return each.first == iface; });
        }
        is_empty = endpoints.empty();
    }
};

ucs_status_t add_pending(uct_ep_h ep, uct_pending_req_t* request, unsigned flags) noexcept
{
    backlog& all = backlog::get();
    const ucs_status_t status = all.ucx.ep_pending_add(ep, request, flags);
    if (status == UCS_OK) {
        const std::lock_guard lock(all.mutex);
        all.endpoints.emplace(ep->iface, ep);
        all.is_empty = false;
    }
    return status;
}

ucs_status_t flush(uct_iface_h iface, unsigned flags, uct_completion_t* completion) noexcept
{
    backlog& all = backlog::get();
    if (completion == nullptr && !all.is_empty.load(std::memory_order_relaxed)) {
        const std::lock_guard lock(all.mutex);
        // An endpoint's own flush is right: it is refused for as long as anything is queued.
        for (auto next = all.endpoints.lower_bound({iface, nullptr});
             next != all.endpoints.end() && next->first == iface;
             next = all.endpoints.erase(next)) {
            if (uct_ep_flush(next->second, 0, nullptr) == UCS_ERR_NO_RESOURCE) {
                return UCS_INPROGRESS;
            }
        }
        all.is_empty = all.endpoints.empty();
    }
    return all.ucx.iface_flush(iface, flags, completion);
}

ucs_status_t open(abi::md* domain, uct_worker_h worker, const uct_iface_params_t* params,
                  const abi::iface_config* config, uct_iface_h* opened) noexcept
{
    backlog& all = backlog::get();
    const ucs_status_t status =
        all.open_of.at(domain->component)(domain, worker, params, config, opened);
    if (status != UCS_OK) {
        return status;
    }
    uct_iface_ops_t& ops = (*opened)->ops;
    static std::once_flag once;
    std::call_once(once, [&] { all.ucx = ops; });
    ops.ep_pending_add = add_pending;
    ops.iface_flush = flush;
    ops.ep_destroy = [](uct_ep_h ep) noexcept {
        backlog::get().forget(ep->iface, ep);
        backlog::get().ucx.ep_destroy(ep);
    };
    ops.iface_close = [](uct_iface_h iface) noexcept {
        backlog::get().forget(iface);
        backlog::get().ucx.iface_close(iface);
    };
    return UCS_OK;
}

void take_over_opening()
{
    ucs_list_link_t* const head = &abi::uct_components_list;
    for (ucs_list_link_t* link = head->next; link != head; link = link->next) {
        auto* owner = reinterpret_cast<abi::component*>(reinterpret_cast<char*>(link) -
                                                        offsetof(abi::component, list));
        const std::string_view name = owner->name;
        if (name == "posix" || name == "sysv" || name == "xpmem") {
            auto* only = reinterpret_cast<abi::tl*>(reinterpret_cast<char*>(owner->tl_list.next) -
                                                    offsetof(abi::tl, list));
            backlog::get().open_of[owner] = only->iface_open;
            only->iface_open = open;
        }
    }
}

} // namespace

void mend_shared_memory_flush()
{
    static std::once_flag once;
    std::call_once(once, take_over_opening);
}

} // namespace ucxze
