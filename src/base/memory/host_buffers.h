// Ordinary host memory of any size, for a host that hands a GPU's data to another library. That
// library takes it for plain memory; it is pinned here, and kept for reuse. Any thread may call.
#pragma once

#include "base/memory/pins.h"

#include <list>

namespace ucxze
{

class host_buffers
{
    struct mapping;

public:
    struct returner {
        host_buffers* owner = nullptr;
        mapping* mapped = nullptr; // null for a buffer from the heap

        void operator()(std::byte* address) const;
    };
    using buffer = std::unique_ptr<std::byte, returner>;

    // Keeps at most `budget` bytes that nobody uses. A larger buffer is not pinned.
    host_buffers(pins& pinned, size_t budget);
    host_buffers(const host_buffers&) = delete;
    host_buffers& operator=(const host_buffers&) = delete;
    ~host_buffers();

    buffer acquire(size_t bytes);

private:
    void keep(std::unique_ptr<mapping> unused);

    pins& pinned_;
    const size_t budget_;
    std::mutex mutex_;
    std::list<std::unique_ptr<mapping>> spare_; // the last used first
    size_t spare_bytes_ = 0;
};

} // namespace ucxze
