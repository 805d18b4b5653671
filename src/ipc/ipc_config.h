// What the exporter and the importer are made with.
#pragma once

#include "base/transfer/mover.h"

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

struct ipc_settings {
    unsigned device_ordinal;
    int enable_cache;
    cache_limits imports;
    cache_limits exports;
    char* socket_dir;
};

struct ipc_resources : transfer_resources {
    uint64_t process_id;
    fd_budget& fds;
    service_threads& releases;
    memtype_cache& memory;
    dmabuf_exports& exports;
    dmabuf_imports& imports;
};

} // namespace ucxze::ipc
