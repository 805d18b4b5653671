// Simulated device memory.
#pragma once

#include "test/sim/front/back_end.h"

#include <mutex>

namespace zesim
{

/// Guards the engines' state, and every buffer's bytes and whereabouts. It is taken after the
/// memory table's lock, never before.
inline std::mutex model_mutex;

/// Closes the fds that are no longer needed, and adds the device bytes to the census.
void count_device_bytes(census&);

} // namespace zesim
