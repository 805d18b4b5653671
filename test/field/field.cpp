#include "test/field/field.h"

#include <dirent.h>

namespace ucxze::test
{
namespace
{

void expect_once(const std::vector<std::string>& messages, const std::string& cause,
                 const std::string& remedy)
{
    ASSERT_EQ(messages.size(), 1U) << "messages about: " << cause;
    EXPECT_NE(messages[0].find(remedy), std::string::npos) << messages[0] << "\nlacks: " << remedy;
}

} // namespace

void field_test::SetUp()
{
    SKIP_UNLESS_SIMULATED();
    if (device_count() != 2 || !simulator()->get_modes().pools) {
        GTEST_SKIP() << "starts from the simulator's default machine";
    }
}

std::string routes_in(const traffic& carried)
{
    std::string used;
    for (size_t route = 0; route < route_names.size(); ++route) {
        if (carried.ops(route_id(route)) > 0) {
            used.append(used.empty() ? "" : "+").append(route_names[route]);
        }
    }
    return used;
}

std::string expect_logged_once(const std::string& cause, const std::string& remedy)
{
    const std::vector<std::string> messages = take_messages(cause);
    expect_once(messages, cause, remedy);
    return messages.empty() ? "" : messages[0];
}

void expect_logged_by_a_rank(peer_channel& channel, const std::string& cause,
                             const std::string& remedy)
{
    const std::vector<std::string> messages = take_messages(cause);
    if (channel.exchange(messages.size()) == 0 || !messages.empty()) {
        expect_once(messages, cause, remedy);
    }
}

size_t open_fds()
{
    const owned<DIR*> folder(opendir("/proc/self/fd"), closedir);
    CHECKED(folder != nullptr);
    size_t count = 0;
    while (readdir(folder.get()) != nullptr) {
        ++count;
    }
    return count;
}

void expect_imports(int64_t count)
{
    EXPECT_NO_THROW(wait_until(
        "imports", [count] { return simulator()->live().imports == count; }, 10s))
        << simulator()->live().imports << " imports are open, not " << count;
}

duration time_of(const std::function<void()>& work)
{
    const auto start = std::chrono::steady_clock::now();
    work();
    return std::chrono::steady_clock::now() - start;
}

void expect_within(duration limit, const std::function<duration()>& attempt)
{
    duration best = attempt();
    for (int retries = 2; retries > 0 && best > limit; --retries) {
        best = std::min(best, attempt());
    }
    EXPECT_LE(best / 1ms, limit / 1ms) << "milliseconds";
}

} // namespace ucxze::test
