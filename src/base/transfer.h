// One put or get on its way: classified by a transport, ordered by the scheduler, moved by the
// mover.
#pragma once

#include "base/memory_map.h"

#include <memory>
#include <string>

namespace ucxze
{

struct buffer {
    std::byte* address = nullptr;
    // Only `where` is set, unless this is application memory within one allocation.
    allocation memory;
    // Imported by us, so an engine of any card may be given the address as it is.
    bool is_import = false;
    std::byte* mapped = nullptr; // the CPU's address for device memory; never given to an engine
    std::shared_ptr<const resource> lease; // of a peer's memory
    std::shared_ptr<const resource> keep;  // the pin or alias that the route uses

    const place& where() const { return memory.where; }

    void set(const allocation& within, uintptr_t start, size_t bytes)
    {
        address = reinterpret_cast<std::byte*>(start);
        memory = within;
        memory.shareable = within.shareable && within.contains(start, bytes);
    }
};

enum class direction { put, get };

struct copy_request {
    buffer from;
    buffer to;
    size_t bytes = 0;
    // The caller would take a failure for delivered data, so one ends the process.
    bool must_succeed = false;

    buffer& local(direction way) { return way == direction::put ? from : to; }
    buffer& remote(direction way) { return way == direction::put ? to : from; }
};

// Each has its own lanes and staging window, so that none queues behind a later one in this list.
enum class urgency : uint8_t { blocking, small, bulk };
constexpr size_t urgency_count = 3;

struct transfer : copy_request {
    transfer* next = nullptr;
    const std::string* peer = nullptr;
    bool is_blocking = false;

    // The mover's.
    route way{};
    urgency pace = urgency::bulk;
    size_t bytes_issued = 0;
    unsigned pieces_out = 0;
    driver_result result;

    void let_go()
    {
        for (buffer* side : {&from, &to}) {
            side->keep.reset();
            side->lease.reset();
        }
    }
};

} // namespace ucxze
