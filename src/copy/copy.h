// ze_copy: host, device and shared memory within a process.
#pragma once

namespace ucxze::copy
{

void register_transport();

} // namespace ucxze::copy
