#include "test/field/wire_end.h"

#include "base/hash.h"

#include <poll.h>
#include <unistd.h>

#include <cinttypes>

namespace ucxze::test
{
namespace
{

int socket_at(uint64_t process_id, int (*attach)(int, const sockaddr*, socklen_t))
{
    sockaddr_un address{AF_UNIX, {}};
    const int length = std::sprintf(address.sun_path + 1, "ucx-ze-%016" PRIx64, process_id);
    const int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
    CHECKED(attach(fd, reinterpret_cast<sockaddr*>(&address),
                   offsetof(sockaddr_un, sun_path) + 1 + length) == 0);
    return fd;
}

/// The one control message that passes an fd.
struct passed_fd {
    size_t length = CMSG_LEN(sizeof(int));
    int level = SOL_SOCKET;
    int type = SCM_RIGHTS;
    int fd = -1;
};
static_assert(sizeof(passed_fd) == CMSG_SPACE(sizeof(int)));

} // namespace

byte_vector resealed(const ipc::packed_key& key)
{
    const byte_vector bytes = bytes_of(key);
    ipc::packed_key sealed = key;
    sealed.checksum = 0;
    for (size_t offset = 0; offset < offsetof(ipc::packed_key, checksum);
         offset += sizeof(uint64_t)) {
        sealed.checksum = mix(sealed.checksum, read_as<uint64_t>({&bytes[offset], &bytes.back()}));
    }
    return bytes_of(sealed);
}

byte_vector mutated(byte_vector bytes, size_t within, std::mt19937_64& random)
{
    for (size_t changes = 1 + random() % 2; changes > 0; --changes) {
        const size_t place = random() % within;
        const std::array<uint64_t, 5> edges{0, 1, UINT64_MAX, uint64_t{1} << random() % 64,
                                            random()};
        switch (random() % 3) {
        case 0:
            bytes[place] ^= 1 << random() % 8;
            break;
        case 1:
            bytes[place] = random() % 8;
            break;
        default:
            std::memcpy(&bytes[place / 8 * 8], &edges[random() % edges.size()], sizeof(uint64_t));
        }
    }
    return bytes;
}

shared_fd own_fd(int fd)
{
    CHECKED(fd >= 0);
    return {new int(fd), [](const int* owned) {
                close(*owned);
                delete owned;
            }};
}

wire_end wire_end::connect(uint64_t process_id)
{
    return wire_end(socket_at(process_id, ::connect));
}

wire_end wire_end::listen(uint64_t process_id)
{
    wire_end made(socket_at(process_id, bind));
    CHECKED(::listen(*made.fd_, 8) == 0);
    return made;
}

void wire_end::await() const
{
    pollfd request{*fd_, POLLIN, 0};
    check(poll(&request, 1, std::chrono::milliseconds(patience).count()) == 1,
          "waiting on a socket");
}

wire_end wire_end::accept() const
{
    await();
    return wire_end(accept4(*fd_, nullptr, nullptr, SOCK_CLOEXEC));
}

bool wire_end::send(const packet& sent) const
{
    iovec content{const_cast<uint8_t*>(sent.bytes.data()), sent.bytes.size()};
    passed_fd rights{.fd = sent.attached ? *sent.attached : -1};
    const msghdr header{nullptr, 0, &content, 1, &rights, sent.attached ? sizeof rights : 0, 0};
    return sendmsg(*fd_, &header, MSG_NOSIGNAL | MSG_DONTWAIT) >= 0;
}

packet wire_end::receive() const
{
    await();
    byte_vector bytes(2 * sizeof(ipc::message));
    iovec content{bytes.data(), bytes.size()};
    passed_fd rights;
    msghdr header{nullptr, 0, &content, 1, &rights, sizeof rights, 0};
    bytes.resize(std::max<ssize_t>(recvmsg(*fd_, &header, MSG_CMSG_CLOEXEC), 0));
    return {bytes, rights.fd >= 0 ? own_fd(rights.fd) : nullptr};
}

packet wire_end::ask(const ipc::message& question) const
{
    send({bytes_of(question), nullptr});
    return receive();
}

} // namespace ucxze::test
