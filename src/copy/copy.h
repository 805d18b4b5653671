// ze_copy: host, device and shared memory within a process.
#pragma once

#include <string>

namespace ucxze::copy
{

void register_transport();

// The name that UCX_ACC_DEVICES has to allow, under the present settings.
std::string listed_device();

} // namespace ucxze::copy
