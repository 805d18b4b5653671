// The stock ucx_perftest, through our memory module.
#include "test/support/support.h"

#include <sched.h>

namespace ucxze::test
{
namespace
{

constexpr size_t iterations = 20;
constexpr size_t size = 256 * kib;

/// Runs a test within one process, and returns the bytes that the plugin says it carried.
size_t bytes_carried(memory_kind kind, std::vector<std::string> command)
{
    command.insert(command.begin(),
                   {"ucx_perftest", "-l", "-m", ucs_memory_type_names[memory_type(kind)], "-s",
                    std::to_string(size), "-n", std::to_string(iterations), "-w", "1", "-c",
                    std::to_string(sched_getcpu())});
    const process_result run =
        run_command(command, {"UCX_ZE_STATS=y", "ZESIM_ABORT_ON_VIOLATION=y", quick_start});
    EXPECT_EQ(run.status, 0) << run.output;
    EXPECT_EQ(lines_with(run.output, "Final:").size(), 1U) << run.output;
    EXPECT_EQ(complaints_in(run.output), "");
    size_t bytes = 0;
    for (const std::string& line : lines_with(run.output, " operations, ")) {
        bytes += std::stoul(line.substr(line.rfind(',') + 1));
    }
    return bytes;
}

SUITE_OVER(perftest, std::vector({ze_host, ze_device, ze_managed}));

SUITE_TAGS(perftest, "other_programs exhaustive");

TEST_P(perftest, ucp_tests)
{
    for (const char* test : {"tag_bw", "ucp_am_bw", "ucp_put_bw", "ucp_get"}) {
        TRACE(test);
        // UCP may copy the other kinds with the CPU.
        EXPECT_GE(bytes_carried(GetParam(), {"-t", test}),
                  GetParam() == ze_device ? iterations * size : 0);
    }
}

TEST_P(perftest, uct_tests)
{
    const std::string device = memory_domain(transport_id::ze_copy).resources().at(0).dev_name;
    for (const char* test : {"put_bw", "get"}) {
        TRACE(test);
        EXPECT_GE(
            bytes_carried(GetParam(), {"-t", test, "-x", "ze_copy", "-d", device, "-D", "zcopy"}),
            iterations * size);
    }
}

} // namespace
} // namespace ucxze::test
