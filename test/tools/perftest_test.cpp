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
        run_command(command, {"UCX_ZE_STATS=y", "ZESIM_ABORT_ON_VIOLATION=y", quick_start()});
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

/// It may refuse the test, but must neither crash nor hang.
void expect_no_crash(std::vector<std::string> command, const variable_list& variables = {})
{
    command.insert(command.begin(), {"ucx_perftest", "-l", "-n", "3", "-w", "1"});
    const scoped_variables setting(variables);
    const process_result run = run_command(command, {"ZESIM_ABORT_ON_VIOLATION=y", quick_start()});
    EXPECT_TRUE(run.status == 0 || run.status == 255)
        << testing::PrintToString(command) << " ended with " << run.status << ": " << run.output;
}

SUITE_OVER(perftest_matrix, std::vector({pageable, ze_host, ze_device, ze_managed}));
SUITE_TAGS(perftest_matrix, "other_programs exhaustive no_driver");

TEST_P(perftest_matrix, no_transport_test_or_layout_crashes)
{
    const std::string type = ucs_memory_type_names[memory_type(GetParam())];
    for (const auto& [transport, device] : {std::pair("ze_copy", "GPU0"), {"ze_ipc", "ze_ipc"}}) {
        for (const char* test : {"am_lat", "put_lat", "add_lat", "get", "fadd", "swap", "cswap",
                                 "am_bw", "put_bw", "add_mr"}) {
            for (const char* layout : {"short", "shortiov", "bcopy", "zcopy"}) {
                // The tool hangs in that one on any transport.
                if (std::string(test) + layout != "put_latshortiov") {
                    expect_no_crash(
                        {"-m", type, "-x", transport, "-d", device, "-t", test, "-D", layout});
                }
            }
        }
    }
}

TEST_P(perftest_matrix, atomic_tests_pass)
{
    const std::string types = std::string("host,") + ucs_memory_type_names[memory_type(GetParam())];
    for (const char* test : {"ucp_add", "ucp_fadd", "ucp_swap", "ucp_cswap"}) {
        for (const std::string& memory : {types, types.substr(types.find(',') + 1)}) {
            const process_result run =
                run_command({"ucx_perftest", "-l", "-n", "20", "-w", "1", "-m", memory, "-t", test},
                            {quick_start()});
            EXPECT_EQ(run.status, 0) << test << " on " << memory << ": " << run.output;
        }
    }
}

TEST_P(perftest_matrix, no_ucp_test_or_rendezvous_scheme_crashes)
{
    const std::string type = ucs_memory_type_names[memory_type(GetParam())];
    for (const char* test :
         {"tag_lat", "tag_bw", "tag_sync_lat", "tag_sync_bw", "ucp_put_lat", "ucp_put_bw",
          "ucp_get", "stream_bw", "stream_lat", "ucp_am_lat", "ucp_am_bw"}) {
        expect_no_crash({"-m", type, "-t", test, "-s", "70000"});
        // Its ucp_ tests hang or crash with an IOV, also without the plugin.
        if (!std::string_view(test).starts_with("ucp_")) {
            expect_no_crash({"-m", type, "-t", test, "-s", "8,70000", "-D", "iov,iov"});
        }
    }
    for (const std::string scheme :
         {"get_zcopy", "put_zcopy", "get_ppln", "put_ppln", "am", "rkey_ptr"}) {
        for (const char* test : {"tag_bw", "ucp_am_bw", "ucp_put_bw", "ucp_get"}) {
            expect_no_crash({"-m", type, "-t", test, "-s", "1200000"},
                            {"UCX_RNDV_SCHEME=" + scheme});
        }
    }
}

} // namespace
} // namespace ucxze::test
