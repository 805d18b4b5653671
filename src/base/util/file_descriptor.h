// A move-only owner of a file descriptor, which a forked child does not inherit.
#pragma once

#include <sys/types.h>

#include <utility>

namespace ucxze
{

class file_descriptor
{
public:
    file_descriptor() = default;
    // Takes the result of a system call, and throws with errno if that is negative.
    file_descriptor(int fd, const char* call);
    file_descriptor(file_descriptor&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
    file_descriptor& operator=(file_descriptor&& other) noexcept
    {
        std::swap(fd_, other.fd_);
        return *this;
    }
    ~file_descriptor();

    int get() const { return fd_; }
    explicit operator bool() const { return fd_ >= 0; }

private:
    int fd_ = -1;
};

// Equal for two fds of one file; zeros if the fd is closed.
std::pair<dev_t, ino_t> file_identity(int fd);

} // namespace ucxze
