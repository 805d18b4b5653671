#include "test/support/peer.h"

#include "test/support/buffer.h"
#include "test/support/driver.h"
#include "test/support/output.h"
#include "test/tags.h"

#include <fcntl.h>
#include <gtest/gtest.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include <csignal>

namespace ucxze::test
{
namespace
{

constexpr std::string_view peer_option = "--peer";
constexpr int skipped_status = 77;
constexpr std::string_view skip_mark = "the peer skipped: ";

struct assignment {
    uintptr_t entry_offset; ///< from run_tests, since each process has its own load address
    uint64_t first_seed;
};

uintptr_t anchor()
{
    return reinterpret_cast<uintptr_t>(&run_tests);
}

/// Where the driver says that two devices cannot reach each other, the plugin rightly warns.
bool is_inherent(const std::string& complaint)
{
    if (complaint.find("are staged through the host") == std::string::npos) {
        return false;
    }
    for (size_t device = 1; device < devices().size(); ++device) {
        if (!can_reach(0, static_cast<int>(device))) {
            return true;
        }
    }
    return false;
}

class shared_checks : public testing::EmptyTestEventListener
{
    void OnTestStart(const testing::TestInfo&) override
    {
        // Ends the program if a call blocks where no deadline can reach it.
        alarm(4 * patience.count());
    }

    void OnTestEnd(const testing::TestInfo&) override
    {
        for (const std::string& complaint : take_complaints()) {
            if (!is_inherent(complaint)) {
                ADD_FAILURE() << "unexpected message: " << complaint;
            }
        }
        for (const std::string& fault : take_driver_faults()) {
            ADD_FAILURE() << "driver: " << fault;
        }
    }
};

class peer_test : public testing::Test
{
public:
    explicit peer_test(std::function<void()> body) : body_(std::move(body)) {}

private:
    void TestBody() override { body_(); }

    std::function<void()> body_;
};

} // namespace

peer_process::peer_process(entry_point entry, const variable_list& variables,
                           const std::vector<std::string>& launcher)
{
    int fds[2];
    CHECKED(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, fds) == 0);
    channel_ = std::make_unique<peer_channel>(fds[0]);
    const peer_channel far_end(fds[1]);
    std::vector<std::string> command = launcher;
    command.insert(command.end(), {own_path(), std::string(peer_option)});
    variable_list all = {"GTEST_OUTPUT", "GTEST_REPEAT", "GTEST_TOTAL_SHARDS", "GTEST_SHARD_INDEX",
                         quick_start()};
    all.insert(all.end(), variables.begin(), variables.end());
    process_ = std::make_unique<child_process>(command, all, fds[1]);
    channel_->send(assignment{reinterpret_cast<uintptr_t>(entry) - anchor(), fresh_seed()});
}

peer_process::~peer_process()
{
    if (!judged_) {
        finish();
    }
}

void peer_process::kill()
{
    judged_ = true;
    process_->kill();
}

process_result peer_process::outcome()
{
    judged_ = true;
    channel_->hang_up(); // a peer that still waits for us fails at once
    return process_->wait(3 * patience);
}

std::string peer_process::finish()
{
    const process_result result = outcome();
    if (result.status == skipped_status) {
        [&] {
            GTEST_SKIP()
                << lines_with(result.output, std::string(skip_mark)).at(0).substr(skip_mark.size());
        }();
    } else if (result.status != 0) {
        // Marked, so that nobody takes the peer's report for this program's.
        testing::Message report;
        for (const std::string& line : lines_with(result.output, "")) {
            report << "\n  | " << line;
        }
        ADD_FAILURE() << "the peer ended with status " << result.status << report;
    }
    return result.output;
}

int peer_process::run_as_peer()
{
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    fcntl(child_process::child_fd, F_SETFD, FD_CLOEXEC);
    peer_channel parent(child_process::child_fd);
    const auto task = parent.receive<assignment>();
    start_seeds_at(task.first_seed);
    const auto entry = reinterpret_cast<entry_point>(anchor() + task.entry_offset);
    const testing::TestResult* result =
        testing::RegisterTest("peer", "body", nullptr, nullptr, __FILE__, __LINE__, [&] {
            return new peer_test([&] { entry(parent); });
        })->result();
    GTEST_FLAG_SET(filter, "peer.body");
    const int status = RUN_ALL_TESTS();
    if (status == 0 && result->Skipped()) {
        std::printf("%s%s\n", std::string(skip_mark).c_str(),
                    result->GetTestPartResult(0).message());
        return skipped_status;
    }
    return status;
}

void set_test_variables()
{
    setenv("UCX_ZE_LEAKS_DEBUG", "y", 0);
    setenv("UCX_NET_DEVICES", "lo", 0);
}

int run_tests(int argc, char** argv)
{
    std::setvbuf(stdout, nullptr, _IOLBF, 0);
    set_test_variables();
    start_capturing_output();
    testing::InitGoogleTest(&argc, argv);
    testing::UnitTest::GetInstance()->listeners().Append(new shared_checks);
    return argc > 1 && argv[1] == peer_option ? peer_process::run_as_peer() : run_tagged_tests();
}

} // namespace ucxze::test
