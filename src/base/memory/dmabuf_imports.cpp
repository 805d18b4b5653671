#include "base/memory/dmabuf_imports.h"

#include "base/util/log.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstring>

namespace ucxze
{
namespace
{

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
        ze_context_handle_t context = gpu.driver->context.get();
        void* address = nullptr;
        const driver_result result =
            ZE_RETRY(zeMemAllocDevice, context, &description, buffer.size, 0, gpu.handle, &address);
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
        ze_context_handle_t context = gpu.driver->context.get();
        void* address = nullptr;
        check(ZE_RETRY(zeMemOpenIpcHandle, context, gpu.handle, handle, 0, &address));
        leak_tracker::made(object_kind::import);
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
    leak_tracker::entry<object_kind::mapping> counted_;
};

} // namespace

std::unique_ptr<const view> dmabuf_imports::make_view(const dmabuf& buffer, const device* gpu) const
{
    if (!buffer.is_compressed && gpu == nullptr) {
        return std::make_unique<cpu_view>(buffer);
    }
    if (!buffer.is_compressed) {
        return std::make_unique<device_view>(buffer, *gpu);
    }
    const auto handle = gpu != nullptr ? exports_.compressed_handle(*gpu->driver) : std::nullopt;
    if (!handle) {
        throw error(UCS_ERR_UNSUPPORTED, "the driver compresses it");
    }
    return std::make_unique<compressed_view>(buffer, *gpu, *handle);
}

std::shared_ptr<const view> dmabuf_imports::open(const dmabuf& buffer, const device* gpu)
{
    const identity wanted{buffer.object, file_identity(buffer.fd.get()).second, gpu,
                          buffer.is_compressed};
    std::unique_lock lock(mutex_);
    auto found = views_.lower_bound({wanted, buffer.size});
    if (found == views_.end() || found->first.first != wanted) {
        found = views_.emplace(std::pair(wanted, buffer.size), entry{make_view(buffer, gpu)}).first;
        ucs_debug("ucx-ze: opened a dma-buf of %zu bytes for %s at %p", buffer.size,
                  gpu != nullptr ? gpu->name.c_str() : "the CPU",
                  static_cast<void*>(found->second.opened->base));
    }
    ++found->second.users;
    lock.unlock();
    return {found->second.opened.get(), [this, found](const view*) {
                if (!process_life::is_forked_child()) {
                    releases_.post([this, found] { release(found); });
                }
            }};
}

void dmabuf_imports::await_closes()
{
    if (releases_.pending() > 0) {
        releases_.submit([] {}).wait_for(std::chrono::seconds(1));
    }
}

void dmabuf_imports::release(table::iterator used)
{
    const std::lock_guard lock(mutex_);
    if (--used->second.users == 0) {
        views_.erase(used);
    }
}

} // namespace ucxze
