#include "ucx/plugin_state.h"

#include "ucx/page_table_guard.h"

namespace ucxze
{

plugin_state::plugin_state()
{
    core->memory.hooks.before_recording = guard_page_tables;
    // This only queues an invalidation in UCP's registration cache, so it is safe under a lock.
    core->memory.hooks.on_dropping = [](uintptr_t base, size_t size) {
        ucm_vm_munmap(reinterpret_cast<void*>(base), size);
    };
}

} // namespace ucxze
