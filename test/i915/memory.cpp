#include "test/i915/memory.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

namespace i915_stub
{
namespace
{

constexpr uint64_t page_size = 4096;

/// Drops the sign extension of a 48-bit GPU address.
uint64_t plain(uint64_t address)
{
    return address & ((uint64_t{1} << 48) - 1);
}

/// The GPU's view of a buffer stands for the kernel's, which no memory hook in the process sees.
std::byte* map_unseen(int fd, uint64_t size)
{
    long address = syscall(SYS_mmap, nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0L);
    return address == -1 ? nullptr : reinterpret_cast<std::byte*>(address);
}

} // namespace

uint32_t card_memory::add(const buffer& made)
{
    if (made.size == 0) {
        return 0;
    }
    if (free_handles_.empty()) {
        buffers_.push_back(made);
        return buffers_.size();
    }
    uint32_t handle = free_handles_.back();
    free_handles_.pop_back();
    buffers_[handle - 1] = made;
    return handle;
}

card_memory::buffer* card_memory::find(uint32_t handle)
{
    bool live = handle != 0 && handle <= buffers_.size() && buffers_[handle - 1].size != 0;
    return live ? &buffers_[handle - 1] : nullptr;
}

uint32_t card_memory::create(uint64_t size)
{
    return add({.size = (size + page_size - 1) / page_size * page_size});
}

uint32_t card_memory::wrap(void* host, uint64_t size)
{
    return add({.size = size, .bytes = static_cast<std::byte*>(host)});
}

uint32_t card_memory::import(int fd)
{
    struct stat status = {};
    bool is_memfd = fcntl(fd, F_GET_SEALS) >= 0;
    if (!is_memfd || fstat(fd, &status) != 0 || status.st_size == 0) {
        return 0;
    }
    if (auto known = handle_by_inode_.find(status.st_ino); known != handle_by_inode_.end()) {
        return known->second;
    }
    int own = fcntl(fd, F_DUPFD_CLOEXEC, 0);
    if (own < 0) {
        return 0;
    }
    return handle_by_inode_[status.st_ino] =
               add({.size = uint64_t(status.st_size), .fd = own, .inode = status.st_ino});
}

bool card_memory::close(uint32_t handle)
{
    buffer* closing = find(handle);
    if (closing == nullptr) {
        return false;
    }
    unbind(*closing);
    if (closing->fd >= 0) {
        if (closing->bytes != nullptr) {
            syscall(SYS_munmap, closing->bytes, closing->size);
        }
        ::close(closing->fd);
        handle_by_inode_.erase(closing->inode);
    }
    *closing = {};
    free_handles_.push_back(handle);
    return true;
}

int card_memory::file(uint32_t handle)
{
    buffer* wanted = find(handle);
    if (wanted == nullptr) {
        return -1;
    }
    if (wanted->fd < 0 && wanted->bytes == nullptr) {
        int fd = memfd_create("i915-stub-buffer", MFD_CLOEXEC);
        struct stat status = {};
        if (ftruncate(fd, off_t(wanted->size)) != 0 || fstat(fd, &status) != 0) {
            ::close(fd);
            return -1;
        }
        wanted->fd = fd;
        wanted->inode = status.st_ino;
        handle_by_inode_[status.st_ino] = handle;
    }
    return wanted->fd;
}

void card_memory::unbind(buffer& bound)
{
    if (bound.bound) {
        handle_by_address_.erase(bound.address);
        bound.bound = false;
    }
}

bool card_memory::bind(uint32_t handle, uint64_t address)
{
    address = plain(address);
    buffer* moving = find(handle);
    if (moving == nullptr) {
        return false;
    }
    if (moving->bound && moving->address == address) {
        return true;
    }
    if (moving->bytes == nullptr) {
        moving->bytes = map_unseen(file(handle), moving->size);
        if (moving->bytes == nullptr) {
            return false;
        }
    }
    unbind(*moving);
    auto above = handle_by_address_.lower_bound(address + moving->size);
    while (above != handle_by_address_.begin()) {
        buffer& below = *find(std::prev(above)->second);
        if (below.address + below.size <= address) {
            break;
        }
        unbind(below);
    }
    handle_by_address_.emplace_hint(above, address, handle);
    moving->address = address;
    moving->bound = true;
    return true;
}

std::span<std::byte> card_memory::translate(uint64_t address)
{
    address = plain(address);
    buffer*& found = recent_[address / page_size % recent_.size()];
    if (found == nullptr || !found->holds(address)) {
        auto above = handle_by_address_.upper_bound(address);
        found = above == handle_by_address_.begin() ? nullptr : find(std::prev(above)->second);
        if (found == nullptr || !found->holds(address)) {
            return {};
        }
    }
    return std::span(found->bytes, found->size).subspan(address - found->address);
}

} // namespace i915_stub
