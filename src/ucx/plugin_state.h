// What the plugin holds from the opening of the first memory domain to the closing of the last.
// Any thread may call.
#pragma once

#include "base/core.h"
#include "base/util/hash.h"
#include "ucx/ucx_memtype_cache.h"

#include <unistd.h>

namespace ucxze
{

class plugin_state
{
public:
    // Something that a domain made before there was a core, and that has to join it.
    class early_user
    {
    public:
        virtual void join(core& parts) = 0;

    protected:
        ~early_user() = default;
    };

    plugin_state();
    plugin_state(const plugin_state&) = delete;
    plugin_state& operator=(const plugin_state&) = delete;
    ~plugin_state();

    // Unlike a pid, unique across containers and over time.
    uint64_t process_id() const { return mix(salt_, getpid()); }

    // Calls join() now, or when the core opens.
    void add(early_user& user);
    void remove(early_user& user);

    const settings config = settings::read();

private:
    void on_open(core& parts);

    const uint64_t salt_;
    std::mutex mutex_;
    std::set<early_user*> early_users_;
    core* opened_ = nullptr;
    std::optional<ucx_memtype_cache> detection_;
    const driver_start::listener on_start_;

public:
    lazy_core gpu_core; // last, so that it closes first
};

} // namespace ucxze
