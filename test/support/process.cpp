#include "test/support/process.h"

#include "src/ucx/release/abi.h"

#include <poll.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <climits>
#include <csignal>
#include <cstdlib>
#include <sstream>
#include <stdexcept>

namespace ucxze::test
{
namespace
{

std::string name_in(const std::string& setting)
{
    return setting.substr(0, setting.find('='));
}

void apply(const std::string& setting)
{
    const std::string name = name_in(setting);
    if (name == setting) {
        unsetenv(name.c_str());
    } else {
        setenv(name.c_str(), setting.c_str() + name.size() + 1, 1);
    }
}

std::vector<char*> c_strings(const std::vector<std::string>& strings)
{
    std::vector<char*> pointers(strings.size() + 1);
    for (size_t i = 0; i < strings.size(); ++i) {
        pointers[i] = const_cast<char*>(strings[i].c_str());
    }
    return pointers;
}

/// Works on a copy, since other threads may be reading the environment.
variable_list environment_with(const variable_list& changes)
{
    variable_list result;
    for (char** entry = environ; *entry != nullptr; ++entry) {
        result.emplace_back(*entry);
    }
    for (const std::string& change : changes) {
        std::erase_if(result, [&](const auto& entry) { return name_in(entry) == name_in(change); });
        if (change != name_in(change)) {
            result.push_back(change);
        }
    }
    return result;
}

} // namespace

scoped_variables::scoped_variables(const variable_list& variables)
{
    for (const std::string& setting : variables) {
        std::string old = name_in(setting);
        if (const char* value = std::getenv(old.c_str())) {
            old.append("=").append(value);
        }
        previous_.insert(previous_.begin(), old);
        apply(setting);
    }
}

scoped_variables::~scoped_variables()
{
    for (const std::string& setting : previous_) {
        apply(setting);
    }
}

std::string variable(const char* name)
{
    const char* value = std::getenv(name);
    return value != nullptr ? value : "";
}

peer_channel::~peer_channel()
{
    close(fd_);
}

void peer_channel::send_bytes(const byte_vector& bytes)
{
    const size_t size = bytes.size();
    write_all(&size, sizeof size);
    write_all(bytes.data(), size);
}

byte_vector peer_channel::receive_bytes()
{
    if (while_waiting) {
        wait_until("the other process", [this] {
            while_waiting();
            return readable();
        });
    }
    size_t size = 0;
    read_all(&size, sizeof size);
    byte_vector bytes(size);
    read_all(bytes.data(), size);
    return bytes;
}

bool peer_channel::readable(std::chrono::milliseconds limit) const
{
    pollfd request{fd_, POLLIN, 0};
    return poll(&request, 1, static_cast<int>(limit.count())) > 0;
}

void peer_channel::hang_up()
{
    shutdown(fd_, SHUT_WR);
}

bool peer_channel::has_ended() const
{
    char first = 0;
    return !readable(3 * patience) || recv(fd_, &first, 1, MSG_PEEK) <= 0;
}

void peer_channel::barrier()
{
    send_bytes({});
    receive_exactly(0);
}

byte_vector peer_channel::receive_exactly(size_t size)
{
    byte_vector bytes = receive_bytes();
    if (bytes.size() != size) {
        throw std::runtime_error("the two processes are out of step");
    }
    return bytes;
}

void peer_channel::read_all(void* data, size_t size)
{
    for (size_t done = 0; done < size;) {
        wait_until("the other process", [this] { return readable(patience); });
        const ssize_t count = read(fd_, static_cast<char*>(data) + done, size - done);
        if (count <= 0) {
            throw std::runtime_error("the other process has gone");
        }
        done += count;
    }
}

void peer_channel::write_all(const void* data, size_t size)
{
    for (size_t done = 0; done < size;) {
        const ssize_t count =
            ::send(fd_, static_cast<const char*>(data) + done, size - done, MSG_NOSIGNAL);
        check(count > 0, "sending to the other process");
        done += count;
    }
}

child_process::child_process(const std::vector<std::string>& command,
                             const variable_list& variables, int inherited_fd)
    : output_fd_(memfd_create("output", MFD_CLOEXEC))
{
    CHECKED(output_fd_ >= 0);
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, output_fd_, STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(&actions, output_fd_, STDERR_FILENO);
    if (inherited_fd >= 0) {
        posix_spawn_file_actions_adddup2(&actions, inherited_fd, child_fd);
    }
    const variable_list environment = environment_with(variables);
    const int error = posix_spawnp(&pid_, command.at(0).c_str(), &actions, nullptr,
                                   c_strings(command).data(), c_strings(environment).data());
    posix_spawn_file_actions_destroy(&actions);
    if (error != 0) {
        close(output_fd_);
        throw std::runtime_error("cannot run " + command[0] + ": " + std::strerror(error));
    }
}

child_process::~child_process()
{
    kill();
    close(output_fd_);
}

std::string child_process::output() const
{
    std::string text;
    char block[4096];
    ssize_t count = 0;
    while ((count = pread(output_fd_, block, sizeof block, static_cast<off_t>(text.size()))) > 0) {
        text.append(block, count);
    }
    return text;
}

void child_process::pause()
{
    siginfo_t info{};
    CHECKED(!status_ && ::kill(pid_, SIGSTOP) == 0);
    CHECKED(waitid(P_PID, pid_, &info, WSTOPPED | WEXITED | WNOWAIT) == 0);
}

void child_process::resume()
{
    CHECKED(!status_ && ::kill(pid_, SIGCONT) == 0);
}

void child_process::kill()
{
    if (!status_) {
        ::kill(pid_, SIGKILL);
        waitpid(pid_, nullptr, 0);
        status_ = 128 + SIGKILL;
    }
}

process_result child_process::wait(std::chrono::milliseconds limit)
{
    const auto deadline = std::chrono::steady_clock::now() + limit;
    while (!status_) {
        int status = 0;
        if (waitpid(pid_, &status, WNOHANG) == pid_) {
            status_ = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
        } else if (std::chrono::steady_clock::now() > deadline) {
            kill();
            return {*status_, output() + "\n(killed: it did not end in time)\n"};
        } else {
            usleep(2000);
        }
    }
    return {*status_, output()};
}

process_result run_command(const std::vector<std::string>& command, const variable_list& variables)
{
    return child_process(command, variables).wait();
}

int status_of(pid_t child)
{
    int status = -1;
    wait_until("the child", [&] { return waitpid(child, &status, WNOHANG) == child; });
    return status;
}

std::string own_path()
{
    char path[PATH_MAX];
    CHECKED(realpath("/proc/self/exe", path) != nullptr);
    return path;
}

std::vector<std::string> lines_with(const std::string& text, const std::string& part)
{
    std::vector<std::string> found;
    std::istringstream lines(text);
    for (std::string line; std::getline(lines, line);) {
        if (line.find(part) != std::string::npos) {
            found.push_back(line);
        }
    }
    return found;
}

uint64_t number_from(const char* name, uint64_t usual)
{
    const std::string text = variable(name);
    if (text.find_first_not_of("0123456789") != std::string::npos) {
        throw std::invalid_argument(std::string(name) + " must be a whole number, not " + text);
    }
    return text.empty() ? usual : std::stoull(text);
}

std::string quick_start()
{
    const bool is_simulated = variable("ZE_ENABLE_ALT_DRIVERS").ends_with("libze_sim.so");
    // In that mode, the malloc hooks of earlier releases can deadlock.
    return std::string("UCX_MEM_MMAP_HOOK_MODE") +
           (is_simulated && UCXZE_UCX_SINCE(22) ? "=reloc" : "");
}

} // namespace ucxze::test
