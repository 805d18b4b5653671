// Service threads, timers and warnings.
#include "base/util/timer.h"
#include "test/base/with_core.h"

#include <latch>
#include <numeric>

namespace ucxze
{
namespace
{

using namespace std::chrono_literals;

TEST(service_tasks, one_thread_runs_them_in_order_and_finishes_them_before_it_stops)
{
    std::vector<int> ran;
    service_threads one("test", 1);
    for (int task = 0; task < 100; ++task) {
        one.post([&ran, task] { ran.push_back(task); });
    }
    one.stop();
    std::vector<int> expected(100);
    std::iota(expected.begin(), expected.end(), 0);
    EXPECT_EQ(ran, expected);
    EXPECT_EQ(one.pending(), 0U);
}

TEST(service_tasks, one_that_waits_holds_up_no_other_while_threads_are_left)
{
    std::latch all_running(3);
    service_threads three("test", 3);
    for (int task = 0; task < 2; ++task) {
        three.post([&] { all_running.arrive_and_wait(); });
    }
    EXPECT_EQ(three.pending(), 2U);
    std::future<std::thread::id> last = three.submit([&] {
        all_running.arrive_and_wait();
        return std::this_thread::get_id();
    });
    EXPECT_NE(last.get(), std::this_thread::get_id());
}

TEST(service_tasks, without_a_thread_the_caller_runs_them_or_keeps_them)
{
    service_threads none("test", 0);
    EXPECT_EQ(none.submit([] { return std::this_thread::get_id(); }).get(),
              std::this_thread::get_id());
    service_threads::task kept = [] {};
    EXPECT_FALSE(none.try_post(kept));
    EXPECT_TRUE(kept);
}

TEST(timers, stay_whole_for_a_callback_that_is_running_when_they_are_stopped)
{
    timer_thread runner;
    for (int round = 0; round < 200; ++round) {
        std::atomic<int> calls{0};
        ucxze::timer timer(runner, [&] {
            ++calls;
            timer.fire_after(1us);
        });
        timer.fire_after(1us);
        ASSERT_TRUE(eventually([&] { return calls > 1; }));
        timer.stop();
        const int at_stop = calls;
        std::this_thread::sleep_for(100us);
        ASSERT_EQ(calls, at_stop);
    }
}

bool has_warned(const counters& stats, const std::string& message)
{
    char* text = nullptr;
    size_t size = 0;
    std::FILE* report = open_memstream(&text, &size);
    stats.print(report);
    std::fclose(report);
    const bool found = std::string(text).find(message) != std::string::npos;
    std::free(text);
    return found;
}

TEST(warnings, a_flood_is_slowed_and_hides_neither_another_kind_nor_a_later_one)
{
    counters stats;
    for (int message = 0; message < 200; ++message) {
        stats.fall_back(counter_id::fallback_ipc, format("a test's flood, %d", message));
    }
    EXPECT_TRUE(has_warned(stats, "flood, 63"));
    EXPECT_FALSE(has_warned(stats, "flood, 199"));
    stats.fall_back(counter_id::fallback_pin, "a test's other kind");
    EXPECT_TRUE(has_warned(stats, "other kind"));
    std::this_thread::sleep_for(1s);
    stats.fall_back(counter_id::fallback_ipc, "a test's later one");
    EXPECT_TRUE(has_warned(stats, "later one"));
}

} // namespace
} // namespace ucxze
