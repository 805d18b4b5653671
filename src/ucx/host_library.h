// The UCX that has loaded us.
#pragma once

#include <string>

namespace ucxze::host_library
{

// Why our declarations of UCX's private layouts do not fit it, with the remedy; empty if they do.
std::string mismatch();

// Whether a function is UCP's own.
bool is_in_ucp(const void* function);

// A UCP built with assertions aborts on a message in ze-host or ze-managed memory.
bool aborts_on_cpu_accessible_types();

// Whether UCX_RNDV_SCHEME makes UCP fetch into staging fragments, whose callback ignores the
// status.
bool forces_pipelined_gets();

} // namespace ucxze::host_library
