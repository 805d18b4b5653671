// Exports device memory as a dma-buf. Any thread may call.
#pragma once

#include "base/memory/memtype_cache.h"
#include "base/util/fd_budget.h"
#include "base/util/file_descriptor.h"

#include <map>
#include <memory>

namespace ucxze
{

// The buffer that holds an allocation. A pool's chunks share one.
struct dmabuf {
    file_descriptor fd;
    size_t size = 0;
    size_t offset = 0;   // of the allocation
    uint64_t object = 0; // the same for each export of this buffer, whichever process holds it
    // Then only an import on the same card shows its bytes. False may be wrong: see `compression`.
    bool is_compressed = false;
};

// What every version of Intel's IPC handle agrees on, given a zeroed handle to start from. The
// handle itself never leaves this process: opening one needs ptrace rights and can hit a stale
// cache.
struct handle_head {
    int32_t fd;
    uint32_t unused;
    uint64_t pool_offset;
};

class dmabuf_exports
{
public:
    dmabuf_exports(memtype_cache& memory, fd_budget& fds);
    ~dmabuf_exports();

    // `optional`: the caller has another route, so the fd budget may refuse it. The cache watches
    // the allocation from then on.
    dmabuf export_allocation(const allocation& source, bool optional = true);

    // The driver's handle for some compressed buffer, from which those to import are made.
    std::optional<ze_ipc_mem_handle_t> compressed_handle(const ze_driver& driver) const;

private:
    struct kept_fd {
        int number;
        std::pair<dev_t, ino_t> file;
        fd_budget::share share;
    };

    fd_budget::share take_share(const allocation& source);
    void forget_closed_fds();

    memtype_cache& memory_;
    fd_budget& fds_;
    const uint64_t process_salt_;

    // Without zeMemPutIpcHandle, the driver keeps an export's fd until the memory is freed.
    std::mutex kept_mutex_;
    std::map<std::pair<const ze_driver*, uint64_t>, kept_fd> kept_by_driver_;

    mutable std::mutex mutex_;
    std::map<const ze_driver*, ze_ipc_mem_handle_t> compressed_handles_;
};

constexpr const char* not_shareable =
    "it is not this process's own device memory on one tile (for memory that spans tiles, set "
    "ZE_FLAT_DEVICE_HIERARCHY=FLAT)";

} // namespace ucxze
