#include "ucx/page_table_guard.h"

#include "base/util/log.h"
#include "ucx/release/abi.h"
#include "ucx/ucx_library.h"

extern "C" {
#include <ucs/datastruct/pgtable.h>
}

#include <mutex>

namespace ucxze
{
namespace
{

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

struct range_search {
    const ucs_pgtable_t* table;
    ucs_pgt_addr_t first;
    ucs_pgt_addr_t last; // inclusive
    ucs_pgt_search_callback_t found;
    void* argument;
    const ucs_pgt_region_t* previous = nullptr; // a region may fill several entries in a row

    // The entry spans 2^shift addresses from `base`.
    void visit(const ucs_pgt_entry_t& entry, ucs_pgt_addr_t base, unsigned shift)
    {
        if (entry.value == 0 || base > last || base + (UINTPTR_MAX >> (64 - shift)) < first) {
            return;
        }
        void* const content = reinterpret_cast<void*>(entry.value & UCS_PGT_ENTRY_PTR_MASK);
        if ((entry.value & UCS_PGT_ENTRY_FLAG_DIR) != 0) {
            shift -= UCS_PGT_ENTRY_SHIFT;
            for (size_t index = 0; index < UCS_PGT_ENTRIES_PER_DIR; ++index) {
                visit(static_cast<ucs_pgt_dir_t*>(content)->entries[index], base + (index << shift),
                      shift);
            }
        } else if (content != previous) {
            previous = static_cast<ucs_pgt_region_t*>(content);
            found(table, static_cast<ucs_pgt_region_t*>(content), argument);
        }
    }
};

void search_range(const ucs_pgtable_t* table, ucs_pgt_addr_t first, ucs_pgt_addr_t last,
                  ucs_pgt_search_callback_t found, void* argument)
{
    range_search{table, first, last, found, argument}.visit(table->root, table->base, table->shift);
}

// The function's own code is patched. A libucs linked with -Bsymbolic-functions calls it directly,
// and so has no relocation to redirect.
void install()
{
    constexpr const char* name = "ucs_pgtable_search_range";
    const ucs_status_t status = abi::ucm_bistro_patch(
        ucx_library::symbol(name), reinterpret_cast<void*>(search_range), name, nullptr, nullptr);
    if (status != UCS_OK) {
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
