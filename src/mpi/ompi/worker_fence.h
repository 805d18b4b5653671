// With MPI_THREAD_MULTIPLE, Open MPI has several UCP workers for windows, and serves its peers on
// one of them. ucp_worker_fence waits for peers but progresses only its own worker, so two ranks
// that are both in it never leave. Atomics on a GPU's memory always need the peer.
#pragma once

namespace ucxze::ompi
{

// Has Open MPI's calls of that function progress all of its workers.
void mend_worker_fence();

} // namespace ucxze::ompi
