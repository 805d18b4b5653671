// Device memory that we allocated, recorded in the map for exactly as long as it lives.
#pragma once

#include "base/memory_map.h"

namespace ucxze
{

class own_buffer : public resource
{
public:
    own_buffer(memory_map& map, memory_owner allocated)
        : map_(map), owner_(std::move(allocated)), memory_(map.adopt(owner_.get()))
    {
    }
    // Calls the map's listeners, so none of their locks may be held.
    ~own_buffer() override
    {
        if (process_life::driver_usable()) {
            map_.forget(memory_.base);
        }
    }

    const allocation& memory() const { return memory_; }
    std::byte* address() const { return reinterpret_cast<std::byte*>(memory_.base); }
    void leave_allocated() { owner_.disown(); }

private:
    memory_map& map_;
    memory_owner owner_;
    const allocation memory_;
};

} // namespace ucxze
