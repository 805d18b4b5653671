// The plugin as a file that UCX loads.
#include "test/support/support.h"

#include <ucs/type/class.h>

namespace
{

unsigned pretended_minor_version = 0;

} // namespace

void ucp_get_version(unsigned* major, unsigned* minor, unsigned* release)
{
    NEXT_DEFINITION(ucp_get_version)(major, minor, release);
    if (pretended_minor_version != 0) {
        *minor = pretended_minor_version;
    }
}

namespace ucxze::test
{
namespace
{

TEST_TAGS(module, exports_only_what_ucx_looks_up, "no_driver other_programs");
TEST(module, exports_only_what_ucx_looks_up)
{
    for (const char* file : {"/libuct_ze.so.0", "/libucx_perftest_ze.so.0"}) {
        const process_result symbols =
            run_command({"nm", "--dynamic", "--defined-only", "--format=just-symbols",
                         variable("UCX_PLUGIN_PATH") + file});
        EXPECT_EQ(symbols.output, "ucs_module_global_init\n") << file;
    }
}

TEST_TAGS(module, the_stock_ucx_info_lists_both_transports_without_a_warning, "other_programs");
TEST(module, the_stock_ucx_info_lists_both_transports_without_a_warning)
{
    const process_result info = run_command({"ucx_info", "-d"});
    ASSERT_EQ(info.status, 0) << info.output;
    for (const char* line :
         {"Component: ze_cpy", "Transport: ze_copy", "Component: ze_ipc", "Transport: ze_ipc"}) {
        EXPECT_EQ(lines_with(info.output, line).size(), 1U) << line;
    }
    EXPECT_EQ(complaints_in(info.output), "");
}

TEST_TAGS(module, shares_the_core_of_its_own_release_which_needs_no_uct_or_ucp,
          "no_driver other_programs");
TEST(module, shares_the_core_of_its_own_release_which_needs_no_uct_or_ucp)
{
    const auto needs_of = [](const std::string& file) {
        const std::string path = variable("UCX_PLUGIN_PATH") + "/" + file;
        return testing::PrintToString(
            lines_with(run_command({"readelf", "-d", path}).output, "NEEDED"));
    };
    const std::string core = "libucx_ze_core-" PACKAGE_VERSION ".so";
    EXPECT_PRED_FORMAT2(testing::IsSubstring, core, needs_of("libuct_ze.so.0"));
    EXPECT_PRED_FORMAT2(testing::IsSubstring, "libucs", needs_of(core));
    EXPECT_PRED_FORMAT2(testing::IsNotSubstring, "libuct", needs_of(core));
    EXPECT_PRED_FORMAT2(testing::IsNotSubstring, "libucp", needs_of(core));
}

/// UCX goes on without us, and one line says why.
void expect_refusal(const std::string& cause)
{
    EXPECT_EQ(find_component("ze_cpy"), nullptr);
    EXPECT_EQ(find_component("ze_ipc"), nullptr);
    const ucp_stack ucp;
    const app_buffer source(pageable, 100);
    const app_buffer destination(pageable, 100);
    EXPECT_OK(ucp.wait_all({ucp.receive(destination), ucp.send(source)}));
    EXPECT_HOLDS(destination, source);
    take_messages("unused environment variable"); // UCX's, about the plugin's settings
    const std::vector<std::string> complaints = take_complaints();
    ASSERT_EQ(complaints.size(), 1U) << testing::PrintToString(complaints);
    EXPECT_EQ(complaints[0].find('\n'), std::string::npos);
    EXPECT_NE(complaints[0].find(cause), std::string::npos) << complaints[0];
}

TEST_TAGS(module, refuses_another_version_of_ucx, "no_driver");
TEST(module, refuses_another_version_of_ucx)
{
    in_fresh_process({}, [] {
        pretended_minor_version = 23;
        expect_refusal("1.23");
    });
}

TEST_TAGS(module, refuses_a_ucx_whose_classes_have_other_sizes, "no_driver");
TEST(module, refuses_a_ucx_whose_classes_have_other_sizes)
{
    in_fresh_process({}, [] {
        auto* base = static_cast<ucs_class_t*>(dlsym(RTLD_DEFAULT, "uct_base_iface_t_class"));
        base->size += 8; // as with --enable-stats
        expect_refusal("UCX");
    });
}

} // namespace
} // namespace ucxze::test
