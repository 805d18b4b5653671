#include "ucx/ucx_memtype_cache.h"

#include "ucx/release/abi.h"

#include <ucs/config/global_opts.h>
#include <ucs/memory/memtype_cache.h>

#include <cstdint>

namespace ucxze
{
namespace
{

struct range {
    uintptr_t start;
    uintptr_t end;
};

constexpr int memory_events = UCM_EVENT_MEM_TYPE_ALLOC | UCM_EVENT_MEM_TYPE_FREE;

// UCX's page table loops for ever on a search whose step wraps past 2^64, as one does in the upper
// half of a table that holds nothing there yet. So a small region at each end goes in first.
constexpr range lowest{0x10, 0x20};
constexpr range highest{UINTPTR_MAX - 0x1fff, UINTPTR_MAX - 0xfff};
constexpr range everything{lowest.start, highest.end};

void mark_unknown(range marked)
{
    ucs_memtype_cache_update(reinterpret_cast<void*>(marked.start), marked.end - marked.start,
                             UCS_MEMORY_TYPE_UNKNOWN, UCS_SYS_DEVICE_ID_UNKNOWN
#if UCXZE_UCX_SINCE(22)
                             ,
                             0
#endif
    );
}

void unmark(range marked)
{
    ucs_memtype_cache_remove(reinterpret_cast<void*>(marked.start), marked.end - marked.start);
}

} // namespace

ucx_memtype_cache::ucx_memtype_cache()
{
    ucs_memory_info_t ignored;
    if (ucs_memtype_cache_lookup(this, 1, &ignored) ==
        UCS_ERR_UNSUPPORTED) { // or creates the cache
        return;
    }
    covers_others_ = ucs_memtype_cache_is_empty() == 0;
    mark_unknown(lowest);
    if (ucs_global_opts.enable_memtype_cache != UCS_YES) {
        // One mark keeps the cache from being empty, and other modules' entries stay as they are.
        ucs_global_opts_set_value("MEMTYPE_CACHE", "n");
        mode_ = mode::lookups_off;
        return;
    }
    mark_unknown(highest);
    mark_unknown(everything);
    constexpr int after_the_cache = 2000;
    ucm_set_event_handler(memory_events, after_the_cache, on_memory_event, this);
    mode_ = mode::all_unknown;
}

ucx_memtype_cache::~ucx_memtype_cache()
{
    if (mode_ == mode::lookups_off) {
        ucs_global_opts_set_value("MEMTYPE_CACHE", "try");
        unmark(lowest);
    } else if (mode_ == mode::all_unknown) {
        ucm_unset_event_handler(memory_events, on_memory_event, this);
        if (!covers_others_) {
            unmark(everything);
        }
    }
}

// A free has punched a hole in the marks, or a hook has published a type that will outlive a free
// that it does not see.
void ucx_memtype_cache::on_memory_event(ucm_event_type_t /*type*/, ucm_event_t* event, void* self)
{
    static_cast<ucx_memtype_cache*>(self)->covers_others_ = true;
    const auto start = reinterpret_cast<uintptr_t>(event->mem_type.address);
    mark_unknown({start, start + event->mem_type.size});
}

} // namespace ucxze
