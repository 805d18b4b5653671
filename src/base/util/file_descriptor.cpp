#include "base/util/file_descriptor.h"

#include "base/util/error.h"
#include "base/util/leak_tracker.h"
#include "base/util/process_life.h"

#include <sys/stat.h>

namespace ucxze
{

file_descriptor::file_descriptor(int fd, const char* call) : fd_(fd)
{
    if (fd < 0) {
        throw_errno(call);
    }
    process_life::close_on_fork(fd);
    leak_tracker::made(object_kind::fd);
}

file_descriptor::~file_descriptor()
{
    if (fd_ >= 0) {
        process_life::close_now(fd_);
        leak_tracker::released(object_kind::fd);
    }
}

std::pair<dev_t, ino_t> file_identity(int fd)
{
    struct stat status {
    };
    return fstat(fd, &status) == 0 ? std::pair(status.st_dev, status.st_ino) : std::pair(0UL, 0UL);
}

} // namespace ucxze
