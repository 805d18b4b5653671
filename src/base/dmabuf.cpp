#include "base/dmabuf.h"

#include "base/hash.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstring>

namespace ucxze
{
namespace
{

// What every version of Intel's IPC handle agrees on, given a zeroed handle to start from. The
// handle itself never leaves this process: opening one needs ptrace rights and can hit a stale
// cache.
struct handle_head {
    int32_t fd;
    uint32_t unused;
    uint64_t pool_offset;
};

// From release 26.18. In older handles this byte stays zero.
constexpr size_t compression_flag_offset = 62;

std::pair<dev_t, ino_t> file_identity(int fd)
{
    struct stat status {
    };
    return fstat(fd, &status) == 0 ? std::pair(status.st_dev, status.st_ino) : std::pair(0UL, 0UL);
}

// One count on the driver's fd for a buffer.
class ipc_handle
{
public:
    ipc_handle(const allocation& source, bool& is_left_open)
        : home_(*source.where.home), is_left_open_(is_left_open)
    {
        check(ZE_PERSIST(zeMemGetIpcHandle, home_.context.get(),
                         reinterpret_cast<void*>(source.base), &handle_));
        std::memcpy(&head, handle_.data, sizeof(head));
    }
    ipc_handle(const ipc_handle&) = delete;
    ipc_handle& operator=(const ipc_handle&) = delete;
    ~ipc_handle()
    {
        const auto put = [this] {
            return driver_result{"zeMemPutIpcHandle",
                                 home_.put_ipc_handle(home_.context.get(), handle_)};
        };
        is_left_open_ |= !is_void && (home_.put_ipc_handle == nullptr || persist(put).failed());
    }

    const ze_ipc_mem_handle_t& get() const { return handle_; }

    handle_head head{};
    bool is_void = false; // the driver has closed the fd

private:
    const driver& home_;
    bool& is_left_open_;
    ze_ipc_mem_handle_t handle_{};
};

struct export_result {
    dmabuf buffer;
    ze_ipc_mem_handle_t handle{};
    int drivers_fd = -1;
    bool is_left_open = false;
};

// The driver closes its fd when any thread frees a chunk of the same pool, or copies the buffer on
// another card, and the number may then be any file's. A second handle shows whether that happened.
void duplicate_export(const allocation& source, export_result& result)
{
    constexpr int most_attempts = 8;
    for (int attempt = 0; attempt < most_attempts; ++attempt) {
        ipc_handle first(source, result.is_left_open);
        const int fd = fcntl(first.head.fd, F_DUPFD_CLOEXEC, 0);
        if (fd < 0 && errno == EBADF) {
            first.is_void = true;
            continue;
        }
        result.buffer = {file_descriptor(fd, "duplicating a dma-buf"),
                         first.head.pool_offset + source.size, first.head.pool_offset};
        const ipc_handle second(source, result.is_left_open);
        first.is_void = first.head.fd != second.head.fd;
        if (file_identity(second.head.fd) == file_identity(fd)) {
            result.handle = second.get();
            result.drivers_fd = second.head.fd;
            result.buffer.is_compressed = second.get().data[compression_flag_offset] != 0;
            return;
        }
    }
    throw error(UCS_ERR_BUSY,
                "the driver keeps closing the buffer's fd; allocate more than 2 MiB at a time");
}

// An allocation of its own has a buffer of its size, give or take a page.
bool is_pooled(const allocation& source, const dmabuf& buffer)
{
    constexpr size_t smallest_pool = 2 << 20;
    return buffer.offset != 0 || (source.size < smallest_pool && buffer.size >= smallest_pool);
}

class device_view : public view
{
public:
    device_view(const dmabuf& buffer, const device& gpu)
    {
        const int lent = fcntl(buffer.fd.get(), F_DUPFD_CLOEXEC, 0);
        if (lent < 0) {
            throw_errno("duplicating a dma-buf");
        }
        const ze_relaxed_allocation_limits_exp_desc_t any_size{
            ZE_STRUCTURE_TYPE_RELAXED_ALLOCATION_LIMITS_EXP_DESC, nullptr,
            ZE_RELAXED_ALLOCATION_LIMITS_EXP_FLAG_MAX_SIZE};
        const ze_external_memory_import_fd_t import{ZE_STRUCTURE_TYPE_EXTERNAL_MEMORY_IMPORT_FD,
                                                    &any_size, ZE_EXTERNAL_MEMORY_TYPE_FLAG_DMA_BUF,
                                                    lent};
        const ze_device_mem_alloc_desc_t description{ZE_STRUCTURE_TYPE_DEVICE_MEM_ALLOC_DESC,
                                                     &import, 0, 0};
        ze_context_handle_t context = gpu.home->context.get();
        void* address = nullptr;
        const driver_result result = ZE_PERSIST(zeMemAllocDevice, context, &description,
                                                buffer.size, 0, gpu.handle, &address);
        // Drivers from 26.14 close the fd themselves.
        if (file_identity(lent) == file_identity(buffer.fd.get())) {
            close(lent);
        }
        check(result);
        import_ = memory_owner(context, address, object_kind::import);
        base = import_.get();
        size = buffer.size;
    }

private:
    memory_owner import_;
};

// A dma-buf import is always mapped as plain; only an IPC handle can say otherwise. Given an fd
// other than the one that it was made with, the driver takes that for a local one and fetches none.
class compressed_view : public view
{
public:
    compressed_view(const dmabuf& buffer, const device& gpu, ze_ipc_mem_handle_t handle)
    {
        handle_head head{};
        std::memcpy(&head, handle.data, sizeof(head));
        const file_descriptor other_number(fcntl(buffer.fd.get(), F_DUPFD_CLOEXEC, 0),
                                           "duplicating a dma-buf");
        head = {.fd = head.fd != buffer.fd.get() ? buffer.fd.get() : other_number.get(),
                .unused = 0,
                .pool_offset = 0};
        std::memcpy(handle.data, &head, sizeof(head));
        ze_context_handle_t context = gpu.home->context.get();
        void* address = nullptr;
        check(ZE_PERSIST(zeMemOpenIpcHandle, context, gpu.handle, handle, 0, &address));
        ledger::made(object_kind::import);
        context_ = context;
        base = static_cast<std::byte*>(address);
        size = buffer.size;
    }
    ~compressed_view() override
    {
        release_object(object_kind::import,
                       [this] { return ZE_CALL(zeMemCloseIpcHandle, context_, base); });
    }

private:
    ze_context_handle_t context_;
};

class cpu_view : public view
{
public:
    explicit cpu_view(const dmabuf& buffer)
    {
        void* address =
            mmap(nullptr, buffer.size, PROT_READ | PROT_WRITE, MAP_SHARED, buffer.fd.get(), 0);
        if (address == MAP_FAILED) {
            throw_errno("mmap of a dma-buf");
        }
        base = static_cast<std::byte*>(address);
        size = buffer.size;
        madvise(base, size, MADV_DONTFORK);
    }
    ~cpu_view() override { munmap(base, size); }

private:
    ledger::entry<object_kind::mapping> counted_;
};

} // namespace

uint64_t random_word()
{
    uint64_t word = 0;
    if (getentropy(&word, sizeof(word)) != 0) {
        throw_errno("getentropy");
    }
    return word;
}

dmabufs::dmabufs(memory_map& memory, fd_budget& fds)
    : memory_(memory), fds_(fds), process_salt_(random_word())
{
    fds_.reclaim = [this] { forget_closed_fds(); };
}

dmabufs::~dmabufs()
{
    fds_.reclaim = nullptr;
}

dmabuf dmabufs::export_allocation(const allocation& source, bool optional)
{
    if (!source.shareable) {
        throw error(UCS_ERR_UNSUPPORTED, not_shareable);
    }
    const driver& home = *source.where.home;
    const std::lock_guard lock(mutex_);
    fd_budget::share share = optional ? take_share(source) : nullptr;
    export_result result;
    duplicate_export(source, result);
    dmabuf buffer = std::move(result.buffer);
    if (result.is_left_open && share) {
        const std::lock_guard kept_lock(kept_mutex_);
        kept_by_driver_[{&home, source.id}] = {result.drivers_fd, file_identity(buffer.fd.get()),
                                               std::move(share)};
    }
    if (buffer.is_compressed) {
        compressed_handles_.emplace(&home, result.handle);
    }
    buffer.object = mix(mix(process_salt_, home.index), source.id);
    if (const off_t size = lseek(buffer.fd.get(), 0, SEEK_END); size > 0) {
        if (static_cast<size_t>(size) < buffer.size) {
            throw error(UCS_ERR_UNSUPPORTED, "the driver exported only part of the allocation");
        }
        // The driver does not say at which offset of its physical memory a mapping starts.
        if (static_cast<size_t>(size) > buffer.size && source.is_virtual) {
            throw error(
                UCS_ERR_UNSUPPORTED,
                "a virtual range maps only part of its physical memory; map each piece whole");
        }
        buffer.size = size;
    }
    memory_.watch(source, is_pooled(source, buffer));
    return buffer;
}

std::shared_ptr<const view> dmabufs::open(const dmabuf& buffer, const device* gpu)
{
    const std::lock_guard lock(mutex_);
    if (views_.size() >= purge_at_) {
        std::erase_if(views_, [](const auto& entry) { return entry.second.expired(); });
        purge_at_ = 2 * views_.size() + 16;
    }
    auto& slot = views_[{buffer.object, file_identity(buffer.fd.get()).second, gpu}];
    std::shared_ptr<const view> opened = slot.lock();
    if (!opened || opened->size < buffer.size) {
        if (buffer.is_compressed) {
            if (gpu == nullptr || !compressed_handles_.contains(gpu->home)) {
                throw error(UCS_ERR_UNSUPPORTED, "the driver compresses it");
            }
            opened =
                std::make_shared<compressed_view>(buffer, *gpu, compressed_handles_[gpu->home]);
        } else if (gpu != nullptr) {
            opened = std::make_shared<device_view>(buffer, *gpu);
        } else {
            opened = std::make_shared<cpu_view>(buffer);
        }
        slot = opened;
    }
    return opened;
}

// Null if the driver holds an fd for this buffer already.
fd_budget::share dmabufs::take_share(const allocation& source)
{
    std::unique_lock lock(kept_mutex_);
    const bool is_kept = kept_by_driver_.contains({source.where.home, source.id});
    lock.unlock();
    return is_kept ? nullptr : fds_.take();
}

void dmabufs::forget_closed_fds()
{
    const std::lock_guard lock(kept_mutex_);
    std::erase_if(kept_by_driver_, [](const auto& entry) {
        return file_identity(entry.second.number) != entry.second.file;
    });
}

} // namespace ucxze
