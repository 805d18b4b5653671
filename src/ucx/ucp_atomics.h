// UCP's atomics on a GPU's memory. UCP sends each to the owner, whose CPU would fault on it. It
// chooses atomic lanes for host memory alone, so a transport cannot offer them instead.
#pragma once

namespace ucxze::ucp_atomics
{

// Once, before UCP makes a worker.
void take_over();

} // namespace ucxze::ucp_atomics
