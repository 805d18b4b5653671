// Runs tests under the checks that all of them share, and lambdas in fresh copies of the program.
// A lambda travels as bytes: it may capture plain values, but no pointer or reference.
#pragma once

#include "test/support/process.h"

#include <memory>

namespace ucxze::test
{

/// A test program's main: runs its tests, or the lambda that this process was started for.
int run_tests(int argc, char** argv);

/// Sets the variables that every test runs under. Call it before UCX starts, if run_tests is later.
void set_test_variables();

class peer_process
{
public:
    /// `body` takes the peer_channel& to its parent. `launcher` is a command to start it through.
    template <class Body>
    explicit peer_process(Body body, const variable_list& variables = {},
                          const std::vector<std::string>& launcher = {})
        : peer_process(&run<Body>, variables, launcher)
    {
        channel().send(body);
    }
    /// Finishes, unless that was done or the peer was killed.
    ~peer_process();
    peer_process(const peer_process&) = delete;
    peer_process& operator=(const peer_process&) = delete;

    peer_channel& channel() { return *channel_; }
    child_process& process() { return *process_; }
    void kill();

    /// Waits for the peer, makes its failure or skip this test's, and returns what it printed.
    std::string finish();
    /// Waits for the peer and leaves the verdict to the caller.
    process_result outcome();

private:
    using entry_point = void (*)(peer_channel&);
    friend int run_tests(int argc, char** argv);
    static int run_as_peer();

    peer_process(entry_point entry, const variable_list& variables,
                 const std::vector<std::string>& launcher);

    template <class Body>
    static void run(peer_channel& parent)
    {
        byte_vector closure = parent.receive_bytes();
        (*reinterpret_cast<Body*>(closure.data()))(parent);
    }

    std::unique_ptr<peer_channel> channel_;
    std::unique_ptr<child_process> process_;
    bool judged_ = false;
};

/// For what is decided once in a process: the driver's profile, UCX's global options.
/// Returns what the process printed.
template <class Body>
std::string in_fresh_process(const variable_list& variables, Body body)
{
    return peer_process([body](peer_channel&) { body(); }, variables).finish();
}

/// Runs `body(channel, rank)` here as rank 0 and in a peer as rank 1.
template <class Body>
void on_two_ranks(Body body, const variable_list& peer_variables = {})
{
    peer_process peer([body](peer_channel& parent) { body(parent, 1); }, peer_variables);
    body(peer.channel(), 0);
}

} // namespace ucxze::test
