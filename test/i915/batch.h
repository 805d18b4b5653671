// Interprets the commands of a DG2 batch buffer.
#pragma once

#include "test/i915/counters.h"
#include "test/i915/memory.h"

extern "C" [[gnu::visibility("default")]] i915_stub::counters i915_stub_counters;

namespace i915_stub
{

/// Runs the batch at `address` to its end. Copies, fills and memory writes take effect; compute
/// kernels only signal; semaphore waits are passed over, as all earlier work has finished.
/// Stops and returns false on a GPU fault.
bool run_batch(card_memory& memory, uint64_t address);

} // namespace i915_stub
