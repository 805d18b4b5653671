#include "base/runtime.h"

namespace ucxze
{

runtime::runtime(const settings& values)
    : config(values), fds(config.max_fds), memory(gpus, stats, [this] { request_sweep(); }),
      buffers(memory, fds), second_addresses(memory, buffers, stats),
      pinned(stats, config.pin != 0), pools(config), rings(stats), probed(*this, gpus),
      crew(config.copy_threads)
{
    sweeps_.emplace([this] { memory.sweep(); });
}

void runtime::request_sweep()
{
    if (!is_stopping_) {
        sweeps_->fire_after(memory_map::sweep_interval);
    }
}

void runtime::stop_background()
{
    is_stopping_ = true;
    sweeps_.reset();
}

} // namespace ucxze
