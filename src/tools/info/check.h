// Moves known data over every route and pair, measures each, and fits the estimates to them.
#pragma once

#include "base/runtime.h"
#include "tools/info/report.h"

namespace ucxze::info
{

// Progress goes to stderr.
void check_node(report& findings, const runtime& host, size_t large_size);

} // namespace ucxze::info
