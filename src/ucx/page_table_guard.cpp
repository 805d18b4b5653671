#include "ucx/page_table_guard.h"

#include "ucx/abi.h"

#include <dlfcn.h>
#include <ucs/debug/log_def.h>

extern "C" {
#include <ucs/datastruct/pgtable.h>
}

#include <algorithm>
#include <mutex>

namespace ucxze
{
namespace
{

decltype(&ucs_pgtable_search_range) unguarded_search;

// Steps are powers of 16, each from an address that is aligned to it.
bool holds_wrapping_step(uintptr_t base, size_t size)
{
    for (uintptr_t step = UCS_PGT_ADDR_ALIGN; step != 0; step <<= UCS_PGT_ENTRY_SHIFT) {
        if (-step - base < size) {
            return true;
        }
    }
    return false;
}

// `last` is inclusive.
void guarded_search(const ucs_pgtable_t* table, ucs_pgt_addr_t first, ucs_pgt_addr_t last,
                    ucs_pgt_search_callback_t found, void* argument)
{
    // Outside the table's span, the end of the range no longer bounds a step.
    const ucs_pgt_addr_t span_last = table->base | ~table->mask;
    first = std::max(first, table->base);
    last = std::min(last, span_last);
    // Nor does it in a span that ends at 2^64, so there we take the first step ourselves.
    if (first <= last && span_last == UINTPTR_MAX && holds_wrapping_step(first, 1)) {
        ucs_pgt_region_t* region = ucs_pgtable_lookup(table, first);
        first = region != nullptr ? region->end : first + UCS_PGT_ADDR_ALIGN;
        if (region != nullptr) {
            found(table, region, argument);
        }
    }
    if (first <= last) {
        unguarded_search(table, first, last, found, argument);
    }
}

void install()
{
    static abi::reloc_patch patch{
        "ucs_pgtable_search_range", reinterpret_cast<void*>(guarded_search), nullptr, {}, nullptr};
    // By name, since the patch redirects our own references too.
    unguarded_search =
        reinterpret_cast<decltype(unguarded_search)>(dlsym(RTLD_DEFAULT, patch.symbol));
    if (const ucs_status_t status = abi::ucm_reloc_modify(&patch); status != UCS_OK) {
        ucs_warn("ucx-ze: UCX's registration cache may hang on a device's first allocation, and "
                 "could not be guarded: %s; set UCX_RCACHE_ENABLE=n",
                 ucs_status_string(status));
    }
}

} // namespace

void guard_page_tables(uintptr_t base, size_t size)
{
    static std::once_flag once;
    if (holds_wrapping_step(base, size)) {
        std::call_once(once, install);
    }
}

} // namespace ucxze
