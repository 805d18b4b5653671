#include "base/memory/dmabuf_exports.h"

#include "base/util/hash.h"
#include "base/util/log.h"
#include "base/util/random.h"

#include <fcntl.h>
#include <unistd.h>

#include <cinttypes>
#include <cstring>

namespace ucxze
{
namespace
{

// From release 26.18. In older handles this byte stays zero.
constexpr size_t compression_flag_offset = 62;

// One count on the driver's fd for a buffer.
class ipc_handle
{
public:
    ipc_handle(const allocation& source, bool& is_left_open)
        : driver_(*source.where.driver), is_left_open_(is_left_open)
    {
        check(ZE_RETRY(zeMemGetIpcHandle, driver_.context.get(),
                       reinterpret_cast<void*>(source.base), &handle_));
        std::memcpy(&head, handle_.data, sizeof(head));
    }
    ipc_handle(const ipc_handle&) = delete;
    ipc_handle& operator=(const ipc_handle&) = delete;
    ~ipc_handle()
    {
        const auto put = [this] {
            return driver_result{"zeMemPutIpcHandle",
                                 driver_.put_ipc_handle(driver_.context.get(), handle_)};
        };
        is_left_open_ |=
            !is_void && (driver_.put_ipc_handle == nullptr || retry_once(put).failed());
    }

    const ze_ipc_mem_handle_t& get() const { return handle_; }

    handle_head head{};
    bool is_void = false; // the driver has closed the fd

private:
    const ze_driver& driver_;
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

} // namespace

dmabuf_exports::dmabuf_exports(memtype_cache& memory, fd_budget& fds)
    : memory_(memory), fds_(fds), process_salt_(random_word())
{
    fds_.reclaim = [this] { forget_closed_fds(); };
}

dmabuf_exports::~dmabuf_exports()
{
    fds_.reclaim = nullptr;
}

dmabuf dmabuf_exports::export_allocation(const allocation& source, bool optional)
{
    if (!source.shareable) {
        throw error(UCS_ERR_UNSUPPORTED, not_shareable);
    }
    const ze_driver& driver = *source.where.driver;
    const std::lock_guard lock(mutex_);
    fd_budget::share share = optional ? take_share(source) : nullptr;
    export_result result;
    duplicate_export(source, result);
    dmabuf buffer = std::move(result.buffer);
    if (result.is_left_open && share) {
        const std::lock_guard kept_lock(kept_mutex_);
        kept_by_driver_[{&driver, source.id}] = {result.drivers_fd, file_identity(buffer.fd.get()),
                                                 std::move(share)};
    }
    if (buffer.is_compressed) {
        compressed_handles_.emplace(&driver, result.handle);
    }
    buffer.object = mix(mix(process_salt_, driver.index), source.id);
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
    ucs_debug("ucx-ze: exported 0x%" PRIxPTR " at offset %zu of a %s dma-buf of %zu bytes",
              source.base, buffer.offset, buffer.is_compressed ? "compressed" : "plain",
              buffer.size);
    memory_.watch(source, is_pooled(source, buffer));
    return buffer;
}

std::optional<ze_ipc_mem_handle_t> dmabuf_exports::compressed_handle(const ze_driver& driver) const
{
    const std::lock_guard lock(mutex_);
    const auto found = compressed_handles_.find(&driver);
    return found != compressed_handles_.end() ? std::optional(found->second) : std::nullopt;
}

// Null if the driver holds an fd for this buffer already.
fd_budget::share dmabuf_exports::take_share(const allocation& source)
{
    std::unique_lock lock(kept_mutex_);
    const bool is_kept = kept_by_driver_.contains({source.where.driver, source.id});
    lock.unlock();
    return is_kept ? nullptr : fds_.take();
}

void dmabuf_exports::forget_closed_fds()
{
    const std::lock_guard lock(kept_mutex_);
    std::erase_if(kept_by_driver_, [](const auto& entry) {
        return file_identity(entry.second.number) != entry.second.file;
    });
}

} // namespace ucxze
