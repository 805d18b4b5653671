// The plugin as a file that UCX loads.
#include "test/support/fixtures/conversation.h"
#include "test/support/fixtures/library_copies.h"
#include "test/support/fixtures/rig.h"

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
    take_messages("UCP API version is incompatible");
    const std::vector<std::string> complaints = take_complaints();
    ASSERT_EQ(complaints.size(), 1U) << testing::PrintToString(complaints);
    EXPECT_EQ(complaints[0].find('\n'), std::string::npos);
    EXPECT_NE(complaints[0].find(cause), std::string::npos) << complaints[0];
}

TEST_TAGS(module, refuses_another_version_of_ucx, "no_driver");
TEST(module, refuses_another_version_of_ucx)
{
    in_fresh_process({}, [] {
        pretended_minor_version = 16;
        expect_refusal("1.16; configure it with --with-ucx");
    });
}

TEST_TAGS(module, refuses_a_ucx_whose_classes_have_other_sizes, "no_driver");
TEST(module, refuses_a_ucx_whose_classes_have_other_sizes)
{
    in_fresh_process({}, [] {
        auto* base = static_cast<ucs_class_t*>(dlsym(RTLD_DEFAULT, "uct_base_iface_t_class"));
        base->size += 16;
        expect_refusal("UCX");
    });
}

/// A second UCX under other file names, as a Python wheel brings.
struct wheel : library_copies {
    wheel()
        : library_copies({{"libucp.so.0", "libucp-1.so"},
                          {"libuct.so.0", "libuct-1.so"},
                          {"libucs.so.0", "libucs-1.so"},
                          {"libucm.so.0", "libucm-1.so"}})
    {
        for (const char* symbol :
             {"ucm_vm_munmap", "ucs_rcache_create", "uct_md_open", "ucp_cleanup"}) {
            libucp = dlopen(add(library_of(symbol)).c_str(), RTLD_NOW | RTLD_DEEPBIND);
            check(libucp != nullptr, symbol);
        }
    }

    void* libucp = nullptr;
};

// NOLINTNEXTLINE(bugprone-macro-parentheses): the argument is a name
#define IN_WHEEL(function) reinterpret_cast<decltype(&function)>(dlsym(other.libucp, #function))

SUITE_TAGS(second_ucx, "no_driver unsanitized");

TEST(second_ucx, an_unused_one_changes_nothing)
{
    in_fresh_process({}, [] {
        const wheel other;
        expect_message_arrives(ucp_stack(), ze_device, mib);
    });
}

TEST(second_ucx, the_one_that_loads_the_plugin_is_served_and_a_later_one_is_told)
{
    SKIP_BEFORE_UCX(22);
    in_fresh_process({"UCX_TLS=self"}, [] {
        const wheel other;
        ucp_params_t params{};
        params.field_mask = UCP_PARAM_FIELD_FEATURES;
        params.features = UCP_FEATURE_TAG;
        ucp_context_h context = nullptr;
        CHECKED(
            IN_WHEEL(ucp_init_version)(UCP_API_MAJOR, UCP_API_MINOR, &params, nullptr, &context));
        const ucp_worker_params_t worker_params{};
        ucp_worker_h worker = nullptr;
        CHECKED(IN_WHEEL(ucp_worker_create)(context, &worker_params, &worker));
        ucp_ep_params_t to_self{};
        to_self.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS;
        ucp_address_t* address = nullptr;
        size_t length = 0;
        CHECKED(IN_WHEEL(ucp_worker_get_address)(worker, &address, &length));
        to_self.address = address;
        ucp_ep_h ep = nullptr;
        CHECKED(IN_WHEEL(ucp_ep_create)(worker, &to_self, &ep));

        const app_buffer from(ze_device, mib);
        const app_buffer to(ze_device, mib);
        const ucp_request_param_t plain{};
        void* const request = IN_WHEEL(ucp_tag_recv_nbx)(worker, to.data(), mib, 0, 0, &plain);
        IN_WHEEL(ucp_tag_send_nbx)(ep, from.data(), mib, 0, &plain);
        wait_until("the message", [&] {
            IN_WHEEL(ucp_worker_progress)(worker);
            return IN_WHEEL(ucp_request_check_status)(request) == UCS_OK;
        });
        EXPECT_HOLDS(to, from);

        testing::internal::CaptureStdout(); // the wheel's log is its own
        EXPECT_EQ(find_component("ze_cpy"), nullptr);
        EXPECT_PRED_FORMAT2(testing::IsSubstring, "serves one copy of UCX",
                            testing::internal::GetCapturedStdout());
    });
}

} // namespace
} // namespace ucxze::test
