#include "test/stub/card.h"

#include <libdrm/drm.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>

namespace gpu_stub
{

int card::ioctl(uint32_t request, void* argument)
{
    const std::lock_guard lock(mutex_);
    switch (request) {
    case DRM_IOCTL_VERSION: {
        auto& version = as<drm_version>(argument);
        std::strncpy(version.name, driver_name_, version.name_len);
        version.name_len = std::strlen(driver_name_);
        return 0;
    }
    case DRM_IOCTL_GEM_CLOSE: {
        const uint32_t handle = as<drm_gem_close>(argument).handle;
        if (const std::shared_ptr<buffer> closing = handles_.find(handle)) {
            on_close(*closing);
        }
        return valid_if(handles_.close(handle));
    }
    case DRM_IOCTL_PRIME_HANDLE_TO_FD: {
        auto& prime = as<drm_prime_handle>(argument);
        prime.fd = handles_.export_file(prime.handle);
        return valid_if(prime.fd >= 0);
    }
    case DRM_IOCTL_PRIME_FD_TO_HANDLE: {
        auto& prime = as<drm_prime_handle>(argument);
        prime.handle = handles_.import_file(prime.fd);
        return valid_if(prime.handle != 0);
    }
    default:
        return _IOC_NR(request) < DRM_COMMAND_BASE
                   ? EINVAL
                   : driver_ioctl(_IOC_NR(request) - DRM_COMMAND_BASE, argument);
    }
}

int card::file_at(off_t offset)
{
    const std::lock_guard lock(mutex_);
    const std::shared_ptr<buffer> mapped = handles_.find(offset >> mmap_offset_shift);
    return mapped ? mapped->file() : -1;
}

uint32_t card::create_buffer(uint64_t size)
{
    return handles_.add(
        std::make_shared<buffer>(index_, (size + page_size - 1) / page_size * page_size));
}

int read_setting(const char* name, int least, int most, int unset)
{
    const char* text = std::getenv(name);
    if (text == nullptr) {
        return unset;
    }
    char* end = nullptr;
    const long number = std::strtol(text, &end, 10);
    if (end == text || *end != '\0' || number < least || number > most) {
        std::fprintf(stderr, "GPU stub: %s=%s: expected %d to %d\n", name, text, least, most);
        _exit(EXIT_FAILURE);
    }
    return int(number);
}

} // namespace gpu_stub
