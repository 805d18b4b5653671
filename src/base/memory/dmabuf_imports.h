// Opens dma-bufs on a device, or maps them for the CPU. Any thread may call.
//
// A buffer is opened once for all who use it, and never while it is being closed: old drivers give
// two imports one kernel handle, which the first free closes.
#pragma once

#include "base/memory/dmabuf_exports.h"
#include "base/util/service_threads.h"

namespace ucxze
{

// A whole dma-buf at an address of this process. It keeps the pages alive.
class view : public resource
{
public:
    std::byte* base = nullptr;
    size_t size = 0;
};

class dmabuf_imports
{
public:
    // Views are closed on `releases`, since the driver waits there for the engines that used them.
    dmabuf_imports(const dmabuf_exports& exports, service_threads& releases)
        : exports_(exports), releases_(releases)
    {
    }

    // On `gpu`, or for the CPU if that is null.
    std::shared_ptr<const view> open(const dmabuf& buffer, const device* gpu);
    // Waits, a second at most, until the views that were let go of are closed.
    void await_closes();

private:
    struct identity {
        uint64_t object;
        ino_t file;
        const device* gpu;
        bool is_compressed;
        auto operator<=>(const identity&) const = default;
    };
    struct entry {
        std::unique_ptr<const view> opened;
        size_t users = 0;
    };
    // With the size, which some exports do not state in full.
    using table = std::map<std::pair<identity, size_t>, entry>;

    std::unique_ptr<const view> make_view(const dmabuf& buffer, const device* gpu) const;
    void release(table::iterator used);

    const dmabuf_exports& exports_;
    service_threads& releases_;
    std::mutex mutex_;
    table views_;
};

} // namespace ucxze
