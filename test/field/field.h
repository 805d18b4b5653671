// What the suites about faults from the field share.
#pragma once

#include "test/field/site.h"
#include "test/support/conversation.h"

namespace ucxze::test
{

using namespace std::chrono_literals;

/// Starts from the simulator's default machine, two cards of one tile; a test sets up any other.
class field_test : public testing::Test
{
protected:
    void SetUp() override;
};

inline const memory_place first_card{ze_device, 0};
inline const memory_place second_card{ze_device, 1};

/// Too large for the driver's pools, so it has a dma-buf of its own.
constexpr size_t unpooled = mib + 4 * kib;

template <class Value>
void set_mode(Value zesim::modes::*mode, std::type_identity_t<Value> value)
{
    zesim::modes all = simulator()->get_modes();
    all.*mode = value;
    simulator()->set_modes(all);
}

/// on_two_ranks in two fresh processes. Rank 1 has the variables of both lists.
template <class Body>
void on_two_ranks_with(const variable_list& variables, Body body,
                       const variable_list& for_rank_1 = {})
{
    peer_process rank_0(
        [body](peer_channel& parent) {
            const byte_vector lines = parent.receive_bytes();
            on_two_ranks(body, lines_with({lines.begin(), lines.end()}, ""));
        },
        variables);
    byte_vector lines;
    for (const std::string& setting : for_rank_1) {
        lines.insert(lines.end(), setting.begin(), setting.end());
        lines.push_back('\n');
    }
    rank_0.channel().send_bytes(lines);
}

/// The names of the routes that carried anything, joined by "+".
std::string routes_in(const traffic& carried);

/// Exactly one message names `cause`, and it gives `remedy`. Returns it.
std::string expect_logged_once(const std::string& cause, const std::string& remedy);
/// The same on whichever ranks met the cause, of which there must be one.
void expect_logged_by_a_rank(peer_channel& channel, const std::string& cause,
                             const std::string& remedy);

size_t open_fds();
/// Waits until this process holds that many imports.
void expect_imports(int64_t count);

using duration = std::chrono::steady_clock::duration;
duration time_of(const std::function<void()>& work);
/// For a promised deadline. A busy machine can delay any one attempt, so there are up to three.
void expect_within(duration limit, const std::function<duration()>& attempt);

} // namespace ucxze::test
