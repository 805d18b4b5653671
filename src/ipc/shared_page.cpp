#include "ipc/shared_page.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

namespace ucxze::ipc
{

file_descriptor shared_mapping::make_file(size_t size)
{
    file_descriptor file(memfd_create("ucx-ze", MFD_CLOEXEC | MFD_ALLOW_SEALING), "memfd_create");
    if (ftruncate(file.get(), static_cast<off_t>(size)) != 0 ||
        fcntl(file.get(), F_ADD_SEALS, F_SEAL_SHRINK) != 0) {
        throw_errno("sizing a shared page");
    }
    return file;
}

shared_mapping::shared_mapping(const file_descriptor& file, size_t size) : size_(size)
{
    const int seals = fcntl(file.get(), F_GET_SEALS);
    if (seals < 0 || (seals & F_SEAL_SHRINK) == 0 ||
        lseek(file.get(), 0, SEEK_END) != static_cast<off_t>(size)) {
        throw error(UCS_ERR_UNREACHABLE, "no page came with the request (raise ulimit -n)");
    }
    address_ = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0);
    if (address_ == MAP_FAILED) {
        throw_errno("mmap of a shared page");
    }
}

shared_mapping::~shared_mapping()
{
    munmap(address_, size_);
}

} // namespace ucxze::ipc
