// UCX's shared-memory transports report an interface as flushed while operations still wait for
// room in a peer's queue. ucp_worker_flush, and so MPI_Win_fence, then returns before a put or get
// that travels in messages has even been sent. Those of GPU memory do.
#pragma once

namespace ucxze
{

// Makes the interfaces that are opened from now on wait for those. Any thread may call.
void mend_shared_memory_flush();

} // namespace ucxze
