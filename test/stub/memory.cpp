#include "test/stub/memory.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstdio>
#include <string>

namespace gpu_stub
{
namespace
{

/// A real card's buffers hold no fds, so ours stay clear of the low numbers that programs reuse.
int high_copy_of(int fd)
{
    constexpr int first_high_fd = 512;
    const int copy = fcntl(fd, F_DUPFD_CLOEXEC, first_high_fd);
    return copy >= 0 ? copy : fcntl(fd, F_DUPFD_CLOEXEC, 0);
}

} // namespace

buffer::~buffer()
{
    if (fd_ >= 0) {
        if (bytes_ != nullptr) {
            syscall(SYS_munmap, bytes_, size);
        }
        close(fd_);
    }
}

int buffer::file()
{
    if (fd_ < 0 && bytes_ == nullptr) {
        // An importer reads the card from the name.
        const int fd = memfd_create(("gpu-stub-card" + std::to_string(card)).c_str(), MFD_CLOEXEC);
        fd_ = ftruncate(fd, off_t(size)) == 0 ? high_copy_of(fd) : -1;
        close(fd);
    }
    return fd_;
}

std::byte* buffer::bytes()
{
    if (bytes_ == nullptr) {
        // This stands for the kernel's view, which no memory hook in the process sees.
        const long address =
            syscall(SYS_mmap, nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, file(), 0L);
        bytes_ = address == -1 ? nullptr : reinterpret_cast<std::byte*>(address);
    }
    return bytes_;
}

void buffer::decompress()
{
    // Pages that were never written stay out of memory.
    for (off_t start = 0, end = 0; (start = lseek(fd_, end, SEEK_DATA)) >= 0;) {
        end = lseek(fd_, start, SEEK_HOLE);
        scramble({bytes() + start, bytes() + end});
    }
}

void scramble(std::span<std::byte> bytes)
{
    for (std::byte& each : bytes) {
        each ^= scramble_mask;
    }
}

uint32_t handle_table::add(std::shared_ptr<buffer> made)
{
    if (made->size == 0) {
        return 0;
    }
    if (free_handles_.empty()) {
        buffers_.push_back(std::move(made));
        return buffers_.size();
    }
    const uint32_t handle = free_handles_.back();
    free_handles_.pop_back();
    buffers_[handle - 1] = std::move(made);
    return handle;
}

std::shared_ptr<buffer> handle_table::find(uint32_t handle) const
{
    return handle != 0 && handle <= buffers_.size() ? buffers_[handle - 1] : nullptr;
}

bool handle_table::close(uint32_t handle)
{
    const std::shared_ptr<buffer> closing = find(handle);
    if (closing) {
        handle_by_inode_.erase(closing->inode);
        buffers_[handle - 1].reset();
        free_handles_.push_back(handle);
    }
    return closing != nullptr;
}

int handle_table::export_file(uint32_t handle)
{
    const std::shared_ptr<buffer> shared = find(handle);
    struct stat status = {};
    if (!shared || fstat(shared->file(), &status) != 0) {
        return -1;
    }
    handle_by_inode_[shared->inode = status.st_ino] = handle;
    return fcntl(shared->file(), F_DUPFD_CLOEXEC, 0);
}

uint32_t handle_table::import_file(int fd)
{
    char name[64] = {};
    int card = 0;
    struct stat status = {};
    if (readlink(("/proc/self/fd/" + std::to_string(fd)).c_str(), name, sizeof name - 1) < 0 ||
        std::sscanf(name, "/memfd:gpu-stub-card%d", &card) != 1 || fstat(fd, &status) != 0) {
        return 0;
    }
    if (const auto known = handle_by_inode_.find(status.st_ino); known != handle_by_inode_.end()) {
        return known->second;
    }
    const int own = high_copy_of(fd);
    if (own < 0) {
        return 0;
    }
    auto imported = std::make_shared<buffer>(card, status.st_size, own);
    imported->inode = status.st_ino;
    return handle_by_inode_[status.st_ino] = add(std::move(imported));
}

void address_space::bind(binding made)
{
    made.start &= mask_;
    unbind(made.start, made.size);
    by_start_.emplace(made.start, std::move(made));
}

void address_space::unbind(uint64_t start, uint64_t size)
{
    start &= mask_;
    split_at(start);
    split_at(start + size);
    const auto first = by_start_.lower_bound(start);
    const auto last = by_start_.lower_bound(start + size);
    unbinds_ += first != last ? 1 : 0;
    by_start_.erase(first, last);
}

void address_space::split_at(uint64_t address)
{
    const auto above = by_start_.lower_bound(address);
    if (above == by_start_.begin() || !std::prev(above)->second.holds(address)) {
        return;
    }
    binding& head = std::prev(above)->second;
    binding tail = head;
    head.size = address - head.start;
    tail.start = address;
    tail.size -= head.size;
    tail.offset += head.size;
    by_start_.emplace_hint(above, address, std::move(tail));
}

const binding* address_space::find(uint64_t address)
{
    address &= mask_;
    sighting& last = recent_[address / page_size % recent_.size()];
    if (last.unbinds != unbinds_ || !last.bound->holds(address)) {
        const auto above = by_start_.upper_bound(address);
        if (above == by_start_.begin() || !std::prev(above)->second.holds(address)) {
            return nullptr;
        }
        last = {&std::prev(above)->second, unbinds_};
    }
    return last.bound;
}

std::span<std::byte> address_space::bytes_from(const binding& bound, uint64_t address) const
{
    std::byte* const pages = bound.pages->bytes();
    return pages == nullptr ? std::span<std::byte>{}
                            : std::span(pages + bound.offset, bound.size)
                                  .subspan((address & mask_) - bound.start);
}

} // namespace gpu_stub
