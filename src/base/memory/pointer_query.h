// Asks the drivers what a pointer is. Any thread may call, but only about memory that an operation
// names: a driver reads an allocation's record after dropping its lock, so a query that races with
// the application's free reads freed memory.
#pragma once

#include "base/memory/allocation.h"

namespace ucxze
{

// Pageable memory if no driver knows the address. `failure` is set if one of them did not answer.
// Leaves `is_virtual` and `is_ours` false.
allocation query_pointer(const node& gpus, uintptr_t address, size_t bytes, driver_result& failure);

bool is_virtual_mapping(const allocation& memory);

} // namespace ucxze
