// Corrects UCP's ranking of the protocols that carry GPU memory where no transport can do so in one
// copy. Any thread may call.
#pragma once

namespace ucxze::ucp_protocols
{

// Once, when the module loads.
void take_over();

// Whether this thread is costing a rendezvous in small messages that a pipeline could carry. UCP
// counts only the slowest stage, so on a link that it takes for slow, as it does loopback, a
// blocking copy for each 8 KiB looks free. ze_copy then claims `prohibitive_bandwidth` for those.
bool is_costing_small_pieces();
constexpr double prohibitive_bandwidth = 1e6;

} // namespace ucxze::ucp_protocols
