// ze_ipc: any local memory to or from the device memory of a process on the same node.
#pragma once

namespace ucxze::ipc
{

void register_transport();

} // namespace ucxze::ipc
