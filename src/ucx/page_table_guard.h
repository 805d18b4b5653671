// UCX's page table, which its registration cache uses, loops for ever on a search whose aligned
// step wraps past 2^64. Data Center GPU Max cards put their first allocation where that happens.
#pragma once

#include <cstddef>
#include <cstdint>

namespace ucxze
{

// To be called before UCX learns of the range. If it holds such an address, UCX's search is
// replaced by ours from then on.
void guard_page_tables(uintptr_t base, size_t size);

} // namespace ucxze
