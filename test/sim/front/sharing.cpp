// IPC handles and dma-buf imports.
#include "memory.h"
#include "tables.h"

#include <sys/syscall.h>
#include <unistd.h>

namespace zesim
{
namespace
{

/// The bytes of an IPC handle. `legacy` writes up to `offset`; `offset` up to the type, at byte 16.
struct __attribute__((packed)) handle_bytes {
    int32_t fd;
    uint32_t zero;
    uint64_t offset;
    int32_t pid;
    uint8_t kind;
    uint8_t type;
    int32_t first_fd; ///< shows whether the caller has replaced `fd` with one of its own
    uint8_t reserved[32];
    uint32_t seal; ///< shows whether the caller has carried the rest
    uint8_t compressed;
    uint8_t unused;
};
static_assert(sizeof(handle_bytes) == ZE_MAX_IPC_HANDLE_SIZE);
constexpr uint32_t opaque_seal = 0x5a455349;

handle_bytes read_handle(const ze_ipc_mem_handle_t& handle)
{
    handle_bytes bytes{};
    std::memcpy(&bytes, handle.data, sizeof bytes);
    return bytes;
}

block& import_buffer(const context& owner, device& home, int fd, size_t size_hint)
{
    const int card = home.place.card;
    auto buffer =
        memory().mutex.admitting_readers([&] { return back_end::import(fd, card, size_hint); });
    require(!(mode().refuse_import && faulty_pair(card, buffer->card)) &&
            access_between(card, buffer->card) != peer_access::refused);
    block& imported = memory().add_import(owner, home, std::move(buffer));
    if (mode().handles == handle_form::legacy) {
        imported.id = UINT32_MAX;
    }
    return imported;
}

void get_handle(ze_context_handle_t owner, const void* pointer, ze_ipc_mem_handle_t* handle)
{
    given(handle);
    const std::lock_guard lock(memory().mutex);
    block& whole = memory().live_block(context::of(owner), pointer);
    handle_bytes bytes{};
    bytes.fd = bytes.first_fd = memory().export_fd(whole);
    ++whole.memory->handles;
    if (whole.kind == block::origin::pool) {
        bytes.offset = reinterpret_cast<uintptr_t>(pointer) - whole.base;
    }
    size_t length = sizeof bytes;
    if (mode().handles == handle_form::opaque) {
        bytes.pid = getpid();
        bytes.kind = 1;
        bytes.compressed = whole.compressed;
        bytes.seal = opaque_seal;
    } else if (mode().handles == handle_form::legacy) {
        length = offsetof(handle_bytes, offset);
    } else {
        length = offsetof(handle_bytes, pid) + 1;
    }
    std::memcpy(handle->data, &bytes, length);
}

void put_handle(ze_context_handle_t owner, ze_ipc_mem_handle_t handle)
{
    context::of(owner);
    const std::lock_guard lock(memory().mutex);
    memory().put_handle(read_handle(handle).fd);
}

/// A new fd for the buffer behind an opaque handle, or -1 to use the handle's number as it is.
int fetch_fd(const handle_bytes& bytes)
{
    require(bytes.seal == opaque_seal);
    if (bytes.fd != bytes.first_fd) {
        return -1;
    }
    const auto process = static_cast<int>(syscall(SYS_pidfd_open, bytes.pid, 0));
    if (process < 0) {
        return -1;
    }
    const bool denied = mode().deny_pidfd && bytes.pid != getpid();
    const auto fd = denied ? -1 : static_cast<int>(syscall(SYS_pidfd_getfd, process, bytes.fd, 0));
    close(process);
    require(fd >= 0);
    return fd;
}

block& open_opaque(const context& owner, device& home, const handle_bytes& bytes)
{
    static auto& cache = *new std::map<std::tuple<int, int, uint64_t>, int>;
    const std::tuple key(int{bytes.pid}, int{bytes.fd}, uint64_t{bytes.offset});
    if (mode().import_cache && cache.contains(key)) {
        return import_buffer(owner, home, cache[key], 0);
    }
    int fetched = fetch_fd(bytes);
    if (fetched < 0) {
        return import_buffer(owner, home, bytes.fd, 0);
    }
    if (mode().import_cache) {
        return import_buffer(owner, home, cache[key] = fetched, 0);
    }
    const std::unique_ptr<int, void (*)(int*)> closer(&fetched, [](int* fd) { close(*fd); });
    return import_buffer(owner, home, fetched, 0);
}

void open_handle(ze_context_handle_t owner_handle, ze_device_handle_t where,
                 ze_ipc_mem_handle_t handle, ze_ipc_memory_flags_t, void** pointer)
{
    given(pointer);
    const context& owner = context::of(owner_handle);
    device& home = device::of(where);
    const handle_bytes bytes = read_handle(handle);
    const bool opaque = mode().handles == handle_form::opaque;
    const std::lock_guard lock(memory().mutex);
    block& opened =
        opaque ? open_opaque(owner, home, bytes) : import_buffer(owner, home, bytes.fd, 0);
    opened.compressed = opaque && bytes.compressed != 0;
    const uint64_t offset = mode().handles == handle_form::legacy ? 0 : bytes.offset;
    *pointer = reinterpret_cast<void*>(opened.base + offset);
}

void close_handle(ze_context_handle_t handle, const void* pointer)
{
    const context& owner = context::of(handle);
    const std::lock_guard lock(memory().mutex);
    memory().free(owner, pointer);
}

} // namespace

void* import_dma_buf(const context& owner, device& home, int fd, size_t size_hint)
{
    const std::lock_guard lock(memory().mutex);
    const block& imported = import_buffer(owner, home, fd, size_hint);
    if (mode().import_closes_fd) {
        close(fd);
    }
    return reinterpret_cast<void*>(imported.base);
}

void fill_sharing(ze_mem_dditable_t& table, ze_api_version_t version)
{
    table.pfnGetIpcHandle = entry<get_handle>("zeMemGetIpcHandle");
    table.pfnOpenIpcHandle = entry<open_handle>("zeMemOpenIpcHandle");
    table.pfnCloseIpcHandle = entry<close_handle>("zeMemCloseIpcHandle");
    set_newer(table, 10, version, 6, entry<put_handle>("zeMemPutIpcHandle"));
}

} // namespace zesim
