// The loop that times and verifies every point, whatever its interface.
#pragma once

#include "contrib/benchmark/programs/link.h"
#include "contrib/benchmark/programs/sampling.h"

namespace bench
{

/// Collective. For each point, process 0 tells the driver "begin", "alive" every second, and then
/// "ok" or "wrong" with nanoseconds: to make the link, for the first round, and for one copy in
/// each sample.
void sweep(std::span<const point> points, team& processes, arenas& memory, bool uses_cuda);

} // namespace bench
