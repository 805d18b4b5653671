// The libc calls through which Intel's driver finds and talks to its cards. Every other use of
// them goes on to libc, where UCX's memory hooks still see it.
#undef _FORTIFY_SOURCE // which would define open() itself
#include "test/stub/card.h"

#include <dirent.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <cstdarg>
#include <cstdio>
#include <cstring>

#define EXPORTED extern "C" [[gnu::visibility("default")]]
#define DECLARE_NEXT(name)                                                                         \
    static const auto next = reinterpret_cast<decltype(&(name))>(dlsym(RTLD_NEXT, #name))

namespace
{

constexpr char device_folder[] = "/dev/dri/by-path";

struct open_card {
    std::atomic<int> fd = -1;
    gpu_stub::card* card = nullptr;
};

constinit open_card open_cards[gpu_stub::max_cards];

/// The driver's walk through the device folder; it makes one, under its own lock.
constinit std::atomic<DIR*> device_listing = nullptr;
int cards_listed = 0;

open_card* find_card(int fd)
{
    for (open_card& candidate : open_cards) {
        if (fd >= 0 && candidate.fd == fd) {
            return &candidate;
        }
    }
    return nullptr;
}

/// -1 if the path is not a card's.
int open_render_node(const char* path)
{
    unsigned index = 0;
    if (std::sscanf(path, "/dev/dri/by-path/pci-0000:1%1u", &index) != 1 ||
        index >= gpu_stub::max_cards) {
        return -1;
    }
    open_card& opened = open_cards[index];
    if (opened.card == nullptr) {
        opened.card = gpu_stub::make_card(int(index));
    }
    return opened.fd = memfd_create("gpu-stub-render-node", MFD_CLOEXEC);
}

} // namespace

void* gpu_stub::card_mmap(void* address, size_t size, int protection, int flags, int fd,
                          off_t offset)
{
    DECLARE_NEXT(mmap);
    if (open_card* target = find_card(fd)) {
        return next(address, size, protection, flags, target->card->file_at(offset), 0);
    }
    return next(address, size, protection, flags, fd, offset);
}

EXPORTED DIR* opendir(const char* path)
{
    DECLARE_NEXT(opendir);
    if (std::strcmp(path, device_folder) != 0) {
        return next(path);
    }
    cards_listed = 0;
    return device_listing = next("/"); // any real stream, so that closedir needs no stand-in
}

EXPORTED dirent* readdir(DIR* folder)
{
    DECLARE_NEXT(readdir);
    if (folder != device_listing) {
        return next(folder);
    }
    if (cards_listed == gpu_stub::card_count()) {
        device_listing = nullptr;
        return nullptr;
    }
    static dirent entry;
    std::snprintf(entry.d_name, sizeof entry.d_name, "pci-0000:1%d:00.0-render", cards_listed++);
    return &entry;
}

EXPORTED int open(const char* path, int flags, ...)
{
    DECLARE_NEXT(open);
    va_list arguments;
    va_start(arguments, flags);
    const int mode = va_arg(arguments, int);
    va_end(arguments);
    const int fd = open_render_node(path);
    return fd >= 0 ? fd : next(path, flags, mode);
}

/// What a fortified build of the driver calls for open().
EXPORTED int __open_2(const char* path, int flags)
{
    DECLARE_NEXT(__open_2);
    const int fd = open_render_node(path);
    return fd >= 0 ? fd : next(path, flags);
}

EXPORTED int close(int fd)
{
    DECLARE_NEXT(close);
    if (open_card* closing = find_card(fd)) {
        closing->fd = -1;
    }
    return next(fd);
}

EXPORTED int ioctl(int fd, unsigned long request, ...) noexcept
{
    DECLARE_NEXT(ioctl);
    va_list arguments;
    va_start(arguments, request);
    void* argument = va_arg(arguments, void*);
    va_end(arguments);

    open_card* target = find_card(fd);
    if (target == nullptr) {
        return next(fd, request, argument);
    }
    int error = target->card->ioctl(request, argument);
    if (error != 0) {
        errno = error;
        return -1;
    }
    return 0;
}

EXPORTED void* mmap(void* address, size_t size, int protection, int flags, int fd,
                    off_t offset) noexcept
{
    return gpu_stub::card_mmap(address, size, protection, flags, fd, offset);
}
