// Moves known data over every route and pair, measures each, and fits the estimates to them.
#pragma once

#include "base/core.h"
#include "tools/info/report.h"

namespace ucxze::info
{

// Progress goes to stderr.
void check_node(report& findings, const core& parts, size_t large_size);

} // namespace ucxze::info
