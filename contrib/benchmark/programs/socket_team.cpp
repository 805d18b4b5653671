// One process, or two joined by a socket: BENCH_TEAM="INDEX FD".
#include "contrib/benchmark/programs/link.h"

#include <poll.h>
#include <sys/socket.h>

#include <cstdlib>
#include <sstream>

namespace bench
{
namespace
{

class socket_team final : public team
{
public:
    socket_team()
    {
        if (const char* setting = std::getenv("BENCH_TEAM")) {
            std::istringstream(setting) >> own_index_ >> socket_;
            size_ = 2;
        }
    }

    std::string broadcast(unsigned root, const std::string& bytes,
                          const std::function<void()>& meanwhile) override
    {
        if (size_ == 1) {
            return bytes;
        }
        // The socket keeps message boundaries; the extra byte tells an empty one from its end.
        std::string message = bytes + '.';
        if (send(socket_, message.data(), message.size(), MSG_NOSIGNAL) < 0) {
            throw std::runtime_error("the other process has gone");
        }
        for (pollfd ready = {socket_, POLLIN, 0}; poll(&ready, 1, meanwhile ? 0 : -1) <= 0;) {
            for (int turn = 0; meanwhile && turn < turns_between_polls; ++turn) {
                meanwhile();
            }
        }
        ssize_t size = recv(socket_, received_, sizeof received_, 0);
        if (size <= 0) {
            throw std::runtime_error("the other process has gone");
        }
        return root == own_index_ ? bytes : std::string(received_, size - 1);
    }

    std::unique_ptr<link> mpi_link() override
    {
        throw std::invalid_argument("MPI is measured by measure_mpi");
    }

private:
    static constexpr int turns_between_polls = 64;

    int socket_ = -1;
    char received_[1 << 16] = {};
};

} // namespace

std::unique_ptr<team> join_team()
{
    return std::make_unique<socket_team>();
}

} // namespace bench
