// Device memory that we allocated, recorded in the memtype cache for exactly as long as it lives.
#pragma once

#include "base/memory/memtype_cache.h"

namespace ucxze
{

class own_buffer : public resource
{
public:
    own_buffer(memtype_cache& cache, memory_owner allocated)
        : cache_(cache), owner_(std::move(allocated)), memory_(cache.adopt(owner_.get()))
    {
    }
    // Calls the cache's listeners, so none of their locks may be held.
    ~own_buffer() override
    {
        if (process_life::driver_usable()) {
            cache_.forget(memory_.base);
        }
    }

    const allocation& memory() const { return memory_; }
    std::byte* address() const { return reinterpret_cast<std::byte*>(memory_.base); }
    void leave_allocated() { owner_.disown(); }

private:
    memtype_cache& cache_;
    memory_owner owner_;
    const allocation memory_;
};

} // namespace ucxze
