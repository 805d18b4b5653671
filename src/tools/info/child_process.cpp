#include "tools/info/child_process.h"

#include <poll.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <csignal>
#include <cstring>

namespace ucxze::info
{
namespace
{

// Drivers take seconds to start and stop on a node of many cards.
constexpr double start_and_stop_patience = 60;

} // namespace

child_process::process::~process()
{
    if (id != 0) {
        kill(id, SIGKILL);
        wait();
    }
}

int child_process::process::wait()
{
    int status = 0;
    waitpid(std::exchange(id, 0), &status, 0);
    return status;
}

child_process::child_process(const std::string& mask, double timeout, report& findings,
                             const std::string& where)
    : timeout_(timeout), findings_(findings), where_(where)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) != 0) {
        throw_errno("socketpair");
    }
    socket_ = file_descriptor(ends[0], "socketpair");
    std::string name = "ucx_ze_info";
    std::string option = "--child=" + mask;
    char* arguments[] = {name.data(), option.data(), nullptr};
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, ends[1], parent_fd);
    const int failure =
        posix_spawn(&process_.id, "/proc/self/exe", &actions, nullptr, arguments, environ);
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);
    if (failure != 0) {
        errno = failure;
        throw_errno("starting a process");
    }
    try {
        first_gpu = expect_answer(start_and_stop_patience).first_gpu;
    } catch (const error& cause) {
        throw child_lost(format("a process could not open the transports: %s; see the messages "
                                "above, and whether ucx_info -d lists ze_copy and ze_ipc",
                                cause.what()));
    }
}

answer child_process::ask(const order& given)
{
    send(socket_.get(), &given, sizeof(given), MSG_NOSIGNAL); // a failure shows as its end
    return expect_answer(timeout_);
}

void child_process::dismiss()
{
    shutdown(socket_.get(), SHUT_WR);
    receive(start_and_stop_patience);
    if (const int status = process_.wait(); status != 0) {
        throw_ended(status);
    }
}

// Empty if the process has ended.
std::optional<answer> child_process::receive(double timeout)
{
    for (answer received;;) {
        pollfd readable{socket_.get(), POLLIN, 0};
        if (poll(&readable, 1, static_cast<int>(std::min<double>(timeout * 1e3, INT_MAX))) == 0) {
            throw child_lost(format("no answer came in %.0f s, so an engine probably hangs; look "
                                    "for a GPU hang or reset in dmesg, and try "
                                    "UCX_ZE_ENGINE=compute or copy",
                                    timeout));
        }
        if (recv(socket_.get(), &received, sizeof(received), 0) != sizeof(received)) {
            return std::nullopt;
        }
        if (received.what == answer::kind::done || received.what == answer::kind::failed) {
            return received;
        }
        findings_.note_logged(where_, received.text.data(),
                              received.what == answer::kind::logged_error);
    }
}

answer child_process::expect_answer(double timeout)
{
    const std::optional<answer> received = receive(timeout);
    if (!received) {
        throw_ended(process_.wait());
    }
    if (received->what == answer::kind::failed) {
        throw error(received->status, received->text.data());
    }
    return *received;
}

void child_process::throw_ended(int status) const
{
    const std::string how = WIFSIGNALED(status) ? strsignal(WTERMSIG(status))
                                                : format("exit status %d", WEXITSTATUS(status));
    throw child_lost("a process crashed (" + how +
                     "), as it does after a GPU fault or a bad CPU mapping; see its messages on "
                     "stderr and dmesg, and try UCX_ZE_CPU_MAP=n");
}

} // namespace ucxze::info
