// The environment, child processes and channels to them.
#pragma once

#include "test/support/check.h"

#include <sys/types.h>

#include <cstring>
#include <optional>
#include <type_traits>

namespace ucxze::test
{

/// "NAME=value" sets a variable, and "NAME" unsets it.
using variable_list = std::vector<std::string>;

/// The number in a variable, for a longer run by hand.
uint64_t number_from(const char* name, uint64_t usual);

/// For a child that uses UCX, whose default memory hooks spin for 0.4 s at each start. The quick
/// ones break Intel's compiler if it is loaded after them, so its driver keeps the default.
std::string quick_start();

/// Changes this process's environment, and so its peers', until destroyed.
class scoped_variables
{
public:
    explicit scoped_variables(const variable_list& variables);
    ~scoped_variables();
    scoped_variables(const scoped_variables&) = delete;
    scoped_variables& operator=(const scoped_variables&) = delete;

private:
    variable_list previous_;
};

/// Empty if the variable is not set.
std::string variable(const char* name);

/// One end of a socket pair. Every wait has a deadline, and a closed far end throws.
class peer_channel
{
public:
    explicit peer_channel(int fd) : fd_(fd) {}
    ~peer_channel();
    peer_channel(const peer_channel&) = delete;
    peer_channel& operator=(const peer_channel&) = delete;

    void send_bytes(const byte_vector& bytes);
    byte_vector receive_bytes();
    bool readable(std::chrono::milliseconds limit = {}) const;
    void hang_up();
    /// Waits until the other end has either sent something or hung up.
    bool has_ended() const;

    template <class T>
    void send(const T& value)
    {
        static_assert(std::is_trivially_copyable_v<T>);
        const auto* start = reinterpret_cast<const uint8_t*>(&value);
        send_bytes({start, start + sizeof value});
    }

    template <class T>
    T receive()
    {
        T value;
        std::memcpy(&value, receive_exactly(sizeof value).data(), sizeof value);
        return value;
    }

    /// Gives this end's value and returns the other's.
    template <class T>
    T exchange(const T& value)
    {
        send(value);
        return receive<T>();
    }

    /// Returns once the other end has called it too.
    void barrier();

    /// Called again and again while waiting to receive, if set: for progressing a worker.
    std::function<void()> while_waiting;

private:
    byte_vector receive_exactly(size_t size);
    void read_all(void* data, size_t size);
    void write_all(const void* data, size_t size);

    int fd_;
};

struct process_result {
    int status = 0;     ///< the exit status, or 128 plus the signal's number
    std::string output; ///< stdout and stderr
};

/// A child process, killed on destruction if it still runs.
class child_process
{
public:
    /// Where a child finds `inherited_fd`.
    static constexpr int child_fd = 3;

    explicit child_process(const std::vector<std::string>& command,
                           const variable_list& variables = {}, int inherited_fd = -1);
    ~child_process();
    child_process(const child_process&) = delete;
    child_process& operator=(const child_process&) = delete;

    pid_t pid() const { return pid_; }
    std::string output() const;
    void pause(); ///< returns once it has stopped
    void resume();
    void kill(); ///< returns once it has died
    process_result wait(std::chrono::milliseconds limit = patience);

private:
    int output_fd_;
    pid_t pid_ = -1;
    std::optional<int> status_;
};

process_result run_command(const std::vector<std::string>& command,
                           const variable_list& variables = {});

/// Waits for a forked child, and returns its status as waitpid gives it.
int status_of(pid_t child);

/// This program's file.
std::string own_path();

std::vector<std::string> lines_with(const std::string& text, const std::string& part);

} // namespace ucxze::test
