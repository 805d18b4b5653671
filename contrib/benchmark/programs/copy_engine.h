// Keeps all contenders on the copy engine, for a driver on which no other engine moves data.
#pragma once

namespace bench
{

/// With BENCH_COPY_ENGINE set, raw submissions use the copy-only group, and queues and lists that
/// another UCX makes on the compute group are moved there.
bool only_copy_engine();

} // namespace bench
