// The libc calls through which Intel's driver finds and talks to its cards. Every other use of
// them goes on to libc, where UCX's memory hooks still see it.
#include "test/i915/card.h"

#include <dirent.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#define EXPORTED extern "C" [[gnu::visibility("default")]]
#define DECLARE_NEXT(name)                                                                         \
    static const auto next = reinterpret_cast<decltype(&(name))>(dlsym(RTLD_NEXT, #name))

namespace
{

constexpr int max_cards = 8;
constexpr int max_tiles = 4;
constexpr char device_folder[] = "/dev/dri/by-path";

struct open_card {
    std::atomic<int> fd = -1;
    i915_stub::card* card = nullptr; // never freed: the driver calls in from its destructors
};

constinit open_card open_cards[max_cards];

/// The driver's walk through the device folder; it makes one, under its own lock.
constinit std::atomic<DIR*> device_listing = nullptr;
int cards_listed = 0;

int count_from_environment(const char* name, int most)
{
    const char* text = std::getenv(name);
    if (text == nullptr) {
        return 1;
    }
    char* end = nullptr;
    long count = std::strtol(text, &end, 10);
    if (*end != '\0' || count < 1 || count > most) {
        std::fprintf(stderr, "i915 stub: %s=%s: expected 1 to %d\n", name, text, most);
        _exit(EXIT_FAILURE);
    }
    return int(count);
}

open_card* find_card(int fd)
{
    for (open_card& candidate : open_cards) {
        if (fd >= 0 && candidate.fd == fd) {
            return &candidate;
        }
    }
    return nullptr;
}

} // namespace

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
    if (cards_listed == count_from_environment("I915_STUB_CARDS", max_cards)) {
        device_listing = nullptr;
        return nullptr;
    }
    static dirent entry;
    std::snprintf(entry.d_name, sizeof entry.d_name, "pci-0000:1%d:00.0-render", cards_listed++);
    return &entry;
}

/// What a fortified build of the driver calls for open().
EXPORTED int __open_2(const char* path, int flags)
{
    DECLARE_NEXT(__open_2);
    unsigned index = 0;
    if (std::sscanf(path, "/dev/dri/by-path/pci-0000:1%1u", &index) != 1 || index >= max_cards) {
        return next(path, flags);
    }
    open_card& opened = open_cards[index];
    if (opened.card == nullptr) {
        opened.card = new i915_stub::card(count_from_environment("I915_STUB_TILES", max_tiles));
    }
    return opened.fd = memfd_create("i915-stub-card", MFD_CLOEXEC);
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
    DECLARE_NEXT(mmap);
    if (open_card* target = find_card(fd)) {
        return next(address, size, protection, flags, target->card->file_at(offset), 0);
    }
    return next(address, size, protection, flags, fd, offset);
}
