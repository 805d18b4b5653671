// Device memory as a dma-buf: exporting it, importing it on a device, mapping it for the CPU.
#pragma once

#include "base/fd_budget.h"
#include "base/memory_map.h"

#include <sys/types.h>

#include <map>
#include <memory>
#include <tuple>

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

// A whole dma-buf at an address of this process. It keeps the pages alive.
class view : public resource
{
public:
    std::byte* base = nullptr;
    size_t size = 0;
};

class dmabufs
{
public:
    dmabufs(memory_map& memory, fd_budget& fds);
    ~dmabufs();

    // `optional`: the caller has another route, so the fd budget may refuse it. The map watches the
    // allocation from then on.
    dmabuf export_allocation(const allocation& source, bool optional = true);

    // On `gpu`, or for the CPU if that is null. A buffer is opened once for all who use it: old
    // drivers give two imports one kernel handle, which the first free closes.
    std::shared_ptr<const view> open(const dmabuf& buffer, const device* gpu);

private:
    struct kept_fd {
        int number;
        std::pair<dev_t, ino_t> file;
        fd_budget::share share;
    };

    fd_budget::share take_share(const allocation& source);
    void forget_closed_fds();

    memory_map& memory_;
    fd_budget& fds_;
    const uint64_t process_salt_;

    // Without zeMemPutIpcHandle, the driver keeps an export's fd until the memory is freed.
    std::mutex kept_mutex_;
    std::map<std::pair<const driver*, uint64_t>, kept_fd> kept_by_driver_;

    std::mutex mutex_;
    // The driver's handle for a compressed buffer, from which those to import are made.
    std::map<const driver*, ze_ipc_mem_handle_t> compressed_handles_;
    std::map<std::tuple<uint64_t, ino_t, const device*>, std::weak_ptr<const view>> views_;
    size_t purge_at_ = 0;
};

constexpr const char* not_shareable =
    "it is not this process's own device memory on one tile (for memory that spans tiles, set "
    "ZE_FLAT_DEVICE_HIERARCHY=FLAT)";

uint64_t random_word();

} // namespace ucxze
