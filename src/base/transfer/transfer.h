// One put or get on its way: classified by a transport, ordered by the scheduler, moved by the
// mover.
#pragma once

#include "base/engine/command.h"
#include "base/memory/allocation.h"
#include "base/util/fifo.h"

#include <memory>
#include <string>

namespace ucxze
{

class relay;
struct buffer;

// What keeps a peer's memory in reach.
class peer_memory : public resource
{
public:
    // Its owner has given up waiting for us, and may have put it to other uses.
    virtual bool is_cut_off() const { return false; }
};

// A peer's memory that its owner has to be asked about before a transfer can use it.
class pending_buffer : public peer_memory
{
public:
    // Never waits. Empty until `side` is ready for `bytes`, or has failed.
    virtual std::optional<driver_result> resolve(buffer& side, size_t bytes) = 0;
};

struct buffer {
    std::byte* address = nullptr;
    size_t pitch = 0; // from one row to the next, in a copy of rows
    // Only `where` is set, unless this is application memory within one allocation.
    allocation memory;
    // Imported by us, so an engine of any card may be given the address as it is.
    bool is_import = false;
    // The start of its allocation, as `address` is to an engine. Null if no kernel can take it.
    const std::byte* kernel_base = nullptr;
    std::byte* mapped = nullptr; // the CPU's address for device memory; never given to an engine
    std::shared_ptr<const peer_memory> lease;
    std::shared_ptr<const resource> keep; // the pin or local mapping that the route uses
    // Set if only its owner can copy it. `address` is then the owner's, and `lease` keeps the
    // relay.
    relay* through = nullptr;
    uint64_t lease_id = 0;
    pending_buffer* pending = nullptr; // `lease` keeps it, and only `where` is known
    // Shared memory that was on the host when the copy began, and so is treated as pageable.
    bool may_leave_host = false;

    const place& where() const { return memory.where; }

    void set(const allocation& within, uintptr_t start, size_t bytes)
    {
        address = reinterpret_cast<std::byte*>(start);
        memory = within;
        memory.shareable = within.shareable && within.contains(start, bytes);
        kernel_base = memory.takes_kernels() ? reinterpret_cast<std::byte*>(memory.base) : nullptr;
    }

    void skip(size_t bytes)
    {
        address += bytes;
        mapped += mapped != nullptr ? bytes : 0;
    }
};

enum class direction { put, get };

struct copy_request {
    buffer from;
    buffer to;
    size_t bytes = 0;
    // Unless zero, the bytes lie in rows of this size. Neither buffer may be a peer's.
    size_t row_bytes = 0;
    // The name of a caller that would take a failure for delivered data. One then ends the process.
    const char* ignored_by = nullptr;

    // How far into a buffer the byte at this offset of the copy lies. A row's first, if it has
    // rows.
    size_t distance(const buffer& side, size_t offset) const
    {
        return row_bytes == 0 ? offset : offset / row_bytes * side.pitch;
    }
    size_t span(const buffer& side) const { return distance(side, bytes - row_bytes) + row_bytes; }
    size_t in_whole_rows(size_t most) const
    {
        return row_bytes == 0 ? most : most - most % row_bytes;
    }

    bool migrates() const { return from.where().migrates() || to.where().migrates(); }
    bool is_cut_off() const
    {
        return (from.lease && from.lease->is_cut_off()) || (to.lease && to.lease->is_cut_off());
    }
    buffer& local(direction way) { return way == direction::put ? from : to; }
    buffer& remote(direction way) { return way == direction::put ? to : from; }
};

struct transfer : copy_request {
    transfer* next = nullptr;
    const std::string* peer = nullptr;
    bool is_blocking = false;
    fifo<transfer>* when_done = nullptr; // where it goes, unless it is done within its start
    // What the statistics add when it starts. Of the parts of an operation, the first counts for
    // all.
    size_t bytes_to_count = 0;

    // Of whoever carries it out.
    route way{};
    urgency pace = urgency::bulk;
    size_t bytes_issued = 0;
    unsigned pieces_out = 0;
    driver_result result;
    bool has_left_host = false; // a buffer with `may_leave_host` did, and was not copied in full

    // Makes this a part of `whole`.
    void cut_from(transfer& whole, size_t offset, size_t length, fifo<transfer>& done)
    {
        static_cast<copy_request&>(*this) = whole;
        from.skip(distance(from, offset));
        to.skip(distance(to, offset));
        bytes = length;
        peer = whole.peer;
        is_blocking = whole.is_blocking;
        when_done = &done;
        bytes_to_count = std::exchange(whole.bytes_to_count, 0);
    }

    void reset_progress()
    {
        bytes_issued = 0;
        pieces_out = 0;
        result = {};
        has_left_host = false;
    }

    void release_buffers()
    {
        for (buffer* side : {&from, &to}) {
            side->keep.reset();
            side->lease.reset();
        }
    }
};

} // namespace ucxze
