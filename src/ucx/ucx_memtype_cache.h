// Makes UCP ask us about every buffer, for as long as this object lasts. It is made when the driver
// starts.
//
// UCP takes a miss in UCX's global memtype cache for host memory, and an empty cache for leave to
// send inline. Hooks cannot fill that cache: they miss what was allocated before UCX loaded, or
// through dlsym.
#pragma once

#include <ucm/api/ucm.h>

#include <atomic>

namespace ucxze
{

class ucx_memtype_cache
{
public:
    ucx_memtype_cache();
    ucx_memtype_cache(const ucx_memtype_cache&) = delete;
    ucx_memtype_cache& operator=(const ucx_memtype_cache&) = delete;
    ~ucx_memtype_cache();

private:
    static void on_memory_event(ucm_event_type_t type, ucm_event_t* event, void* self);

    enum class mode { untouched, lookups_off, all_unknown } mode_ = mode::untouched;
    // Another module's entries lie under our marks, so lifting these would make its memory host.
    std::atomic<bool> covers_others_{false};
};

} // namespace ucxze
