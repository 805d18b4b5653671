// Bad settings, and the leak report.
#include "test/support/fixtures/rig.h"

#include <ucs/config/global_opts.h>
#include <ucs/config/parser.h>

namespace ucxze::test
{
namespace
{

/// Every variable that the plugin has declared to UCX.
std::vector<std::string> all_settings()
{
    find_component("ze_cpy");
    std::vector<std::string> names;
    for (auto* link = ucs_config_global_list.next; link != &ucs_config_global_list;
         link = link->next) {
        const auto* entry = ucs_container_of(link, ucs_config_global_list_entry_t, list);
        const std::string prefix = entry->prefix != nullptr ? entry->prefix : "";
        for (auto* field = entry->table; prefix.starts_with("ZE_") && field->name != nullptr;
             ++field) {
            if (field->name[0] != '\0') {
                names.push_back("UCX_" + prefix + field->name);
            }
        }
    }
    return names;
}

/// Gives all these variables the value at once: each gets one message, and UCP works.
void expect_refused(const std::vector<std::string>& names, const std::string& value)
{
    TRACE("the value " << value);
    variable_list variables;
    for (const std::string& name : names) {
        variables.push_back(std::string(name).append("=").append(value));
    }
    const scoped_variables settings(variables);
    {
        const ucp_stack ucp;
        const app_buffer from(pageable, bulk);
        const app_buffer to(ze_device, bulk);
        EXPECT_OK(ucp.wait_all({ucp.receive(to), ucp.send(from)}));
        EXPECT_HOLDS(to, from);
    }
    for (const std::string& name : names) {
        expect_one_message({name + "='", value, "expected "});
    }
    EXPECT_EQ(take_complaints(), std::vector<std::string>{});
}

using bad_settings = simulated;

SUITE_TAGS(bad_settings, "faults");

TEST_F(bad_settings, an_unknown_word_or_a_negative_number_gets_one_message_for_each_variable)
{
    const std::vector<std::string> names = all_settings();
    ASSERT_GT(names.size(), 20U);
    for (const char* value : {"bogus", "-1", "4 apples"}) {
        expect_refused(names, value);
    }
}

TEST_F(bad_settings, zero_is_refused_where_it_means_nothing)
{
    expect_refused({"UCX_ZE_ENGINE", "UCX_ZE_POOL_MAX_SIZE", "UCX_ZE_MAX_FDS", "UCX_ZE_TIMEOUT",
                    "UCX_ZE_LAT", "UCX_ZE_HOST_BW", "UCX_ZE_IPC_MAX_POLL",
                    "UCX_ZE_IPC_MAX_CMD_LISTS", "UCX_ZE_IPC_BW", "UCX_ZE_IPC_CACHE_MAX_REGIONS",
                    "UCX_ZE_IPC_CACHE_MAX_SIZE"},
                   "0");
}

TEST_F(bad_settings, a_device_that_does_not_exist_is_refused)
{
    expect_refused({"UCX_ZE_COPY_DEVICE_ORDINAL", "UCX_ZE_IPC_DEVICE_ORDINAL"}, "99");
}

TEST_F(bad_settings, the_message_says_what_is_accepted_and_what_is_used)
{
    const scoped_variables settings({"UCX_ZE_ENGINE=fastest", "UCX_ZE_COPY_DEVICE_ORDINAL=99"});
    rig(ze_copy).expect_working();
    expect_one_message({"UCX_ZE_ENGINE", "auto, copy or compute", "using 'auto'"});
    expect_one_message(
        {"UCX_ZE_COPY_DEVICE_ORDINAL", "from 0 to " + std::to_string(other_device()), "using '0'"});
}

using leak_report = simulated;

SUITE_TAGS(leak_report, "faults");

TEST_F(leak_report, the_report_counts_every_kind_at_any_log_level)
{
    const scoped_variables machine(arc_machine);
    const std::string output = in_fresh_process({"UCX_LOG_LEVEL=fatal", "UCX_ZE_CPU_MAP=y"}, [] {
        ucs_global_opts.log_component.log_level = UCS_LOG_LEVEL_FATAL;
        rig uct(ze_ipc);
        const memory_domain pins(ze_copy);
        const auto memh = pins.register_memory(uct.heap);
        const app_buffer far({ze_device, 1}, bulk);
        for (const size_t size : {size_t{8}, 8 * kib, 8 * kib, 8 * kib, bulk}) {
            uct.post_part(rma_op::put, uct.heap, 0, size);
        }
        uct.post(rma_op::put, far, uct.remote.at(), nullptr);
        EXPECT_OK(uct.flush());
        uct.expect_working();
    });
    for (const std::string kind : {"context", "queue", "list", "event_pool", "event", "fence",
                                   "memory", "import", "mapping", "pin", "fd"}) {
        const std::vector<std::string> lines = lines_with(output, "]: " + kind + " ");
        ASSERT_EQ(lines.size(), 1U) << kind << " in\n" << output;
        unsigned made = 0;
        unsigned released = 0;
        ASSERT_EQ(std::sscanf(lines[0].c_str(), "%*s %*s made %u released %u", &made, &released),
                  2);
        EXPECT_GT(made, 0U) << kind;
        EXPECT_EQ(released, made) << kind;
    }
}

TEST_F(leak_report, a_planted_leak_is_marked_and_fails_its_test)
{
    const process_result result = peer_process([](peer_channel&) {
                                      const broken_call never_released("zeContextDestroy");
                                      rig(ze_copy).expect_working();
                                      take_messages("zeContextDestroy returned");
                                  }).outcome();
    EXPECT_NE(result.status, 0);
    const std::vector<std::string> complaints = lines_with(result.output, "unexpected message");
    ASSERT_EQ(complaints.size(), 1U) << result.output;
    EXPECT_TRUE(complaints[0].ends_with("context      made 1 released 0  LEAK")) << complaints[0];
}

TEST_F(leak_report, nothing_is_printed_unless_asked_for)
{
    const scoped_variables setting({"UCX_ZE_LEAKS_DEBUG"});
    rig(ze_copy).expect_working();
    EXPECT_EQ(take_messages("ucx-ze"), std::vector<std::string>{});
}

} // namespace
} // namespace ucxze::test
