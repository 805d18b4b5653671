#pragma once

#include <cstddef>

namespace ucxze::ipc
{

// How much is kept while idle. What is in use is never refused and never evicted.
struct cache_limits {
    unsigned long count;
    size_t bytes;

    bool exceeded_by(size_t held_count, size_t held_bytes) const
    {
        return held_count > count || held_bytes > bytes;
    }
};

// Those of the first ze_ipc domain hold for the process.
struct md_settings {
    unsigned device_ordinal;
    int enable_cache;
    cache_limits imports;
    cache_limits exports;
    char* socket_dir;
};

} // namespace ucxze::ipc
