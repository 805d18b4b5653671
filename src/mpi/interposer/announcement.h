// How a rank tells the others on its node that it has this interposer, without a message that one
// without it would not expect: from before MPI_Init, it holds a socket's name. It needs only libc.
#pragma once

#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <cstddef>
#include <cstdio>
#include <cstdlib>

namespace ucxze::mpi::announcement
{

// Returns the socket if `use`, which is bind or connect, takes that rank's name. Otherwise -1.
inline int open_socket(int world_rank, int (*use)(int, const sockaddr*, socklen_t))
{
    const char* const job = std::getenv("PMIX_NAMESPACE");
    sockaddr_un address{AF_UNIX, {}};
    constexpr int room = sizeof(address.sun_path) - 1;
    const int length = job == nullptr ? room
                                      : std::snprintf(address.sun_path + 1, room, "ucx-ze %s %d %s",
                                                      PACKAGE_VERSION, world_rank, job);
    const int fd = length < room ? socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0) : -1;
    if (fd >= 0 && use(fd, reinterpret_cast<const sockaddr*>(&address),
                       offsetof(sockaddr_un, sun_path) + 1 + length) != 0) {
        close(fd);
        return -1;
    }
    return fd;
}

// It stands until the process ends.
inline void make()
{
    if (const char* const rank = std::getenv("PMIX_RANK")) {
        shutdown(open_socket(static_cast<int>(std::strtol(rank, nullptr, 10)), bind), SHUT_RD);
    }
}

} // namespace ucxze::mpi::announcement
