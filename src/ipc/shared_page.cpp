#include "ipc/shared_page.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

namespace ucxze::ipc
{

file_descriptor shared_page::make_file()
{
    file_descriptor file(memfd_create("ucx-ze-relay", MFD_CLOEXEC | MFD_ALLOW_SEALING),
                         "memfd_create");
    if (ftruncate(file.get(), sizeof(relay_page)) != 0 ||
        fcntl(file.get(), F_ADD_SEALS, F_SEAL_SHRINK) != 0) {
        throw_errno("sizing a relay's page");
    }
    return file;
}

shared_page::shared_page(const file_descriptor& file)
{
    const int seals = fcntl(file.get(), F_GET_SEALS);
    if (seals < 0 || (seals & F_SEAL_SHRINK) == 0 ||
        lseek(file.get(), 0, SEEK_END) != sizeof(relay_page)) {
        throw error(UCS_ERR_UNREACHABLE,
                    "no page came with the request for a relay (raise ulimit -n)");
    }
    void* const address =
        mmap(nullptr, sizeof(relay_page), PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0);
    if (address == MAP_FAILED) {
        throw_errno("mmap of a relay's page");
    }
    page_ = static_cast<relay_page*>(address);
}

shared_page::~shared_page()
{
    munmap(page_, sizeof(relay_page));
}

} // namespace ucxze::ipc
