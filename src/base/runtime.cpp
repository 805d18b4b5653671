#include "base/runtime.h"

namespace ucxze
{

runtime::runtime(const settings& values)
    : config(values), fds(config.max_fds),
      // A job that never touches the GPU is never woken.
      memory(gpus, stats,
             [this] {
                 if (!is_sweeping_.exchange(true)) {
                     schedule_sweep();
                 }
             }),
      buffers(memory, fds), second_addresses(memory, buffers, stats),
      pinned(stats, config.pin != 0), pools(config), probed(*this, gpus), crew(config.copy_threads)
{
    sweeps_.emplace([this] {
        schedule_sweep();
        memory.sweep();
    });
}

void runtime::schedule_sweep()
{
    // Leaves time for importers to let go of freed memory within a second.
    sweeps_->fire_after(std::chrono::milliseconds(200));
}

} // namespace ucxze
