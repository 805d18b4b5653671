#include "ucx/plugin_state.h"

#include "base/util/config_parser.h"
#include "base/util/random.h"
#include "ucx/page_table_guard.h"
#include "ucx/shared_memory_flush.h"

namespace ucxze
{

plugin_state::plugin_state()
    : salt_(random_word()), on_start_([this] { detection_.emplace(); }),
      gpu_core(std::bind_front(&plugin_state::on_open, this))
{
    mend_shared_memory_flush();
    gpu_core.find();
}

plugin_state::~plugin_state()
{
    forget_refused_settings();
}

void plugin_state::on_open(core& parts)
{
    // This only queues an invalidation in UCP's registration cache, so it is safe under a lock.
    const auto tell_ucp = [](uintptr_t base, size_t size) {
        ucm_vm_munmap(reinterpret_cast<void*>(base), size);
    };
    parts.memory.set_hooks({.before_recording = guard_page_tables, .on_dropping = tell_ucp});
    const std::lock_guard lock(mutex_);
    opened_ = &parts;
    for (early_user* user : std::exchange(early_users_, {})) {
        user->join(parts);
    }
}

void plugin_state::add(early_user& user)
{
    const std::lock_guard lock(mutex_);
    if (opened_ == nullptr) {
        early_users_.insert(&user);
    } else if (!process_life::is_forked_child()) {
        user.join(*opened_);
    }
}

void plugin_state::remove(early_user& user)
{
    const std::lock_guard lock(mutex_);
    early_users_.erase(&user);
}

} // namespace ucxze
