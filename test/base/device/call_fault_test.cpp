// Each driver call of a full run fails in turn, through UCT and through UCP.
#include "test/support/fixtures/rig.h"

#include <sys/socket.h>

#include <csignal>
#include <set>

namespace ucxze::test
{
namespace
{

using name_list = std::vector<std::string>;

const name_list submitting_calls{"zeCommandListAppendMemoryCopy",
                                 "zeCommandListClose",
                                 "zeCommandListCreate",
                                 "zeCommandListCreateImmediate",
                                 "zeCommandListReset",
                                 "zeCommandQueueCreate",
                                 "zeCommandQueueExecuteCommandLists",
                                 "zeEventCreate",
                                 "zeEventHostReset",
                                 "zeEventPoolCreate",
                                 "zeFenceCreate",
                                 "zeFenceReset",
                                 "zeMemAllocDevice",
                                 "zeMemAllocHost",
                                 "zeMemGetIpcHandle",
                                 "zexDriverImportExternalPointer"};

/// The driver functions that the plugin links to, and those that it finds at run time.
name_list all_calls()
{
    name_list names{"zexDriverImportExternalPointer", "zexDriverReleaseImportedPointer",
                    "zexDriverGetHostPointerBaseAddress"};
    if (dlsym(RTLD_DEFAULT, "zeMemPutIpcHandle") != nullptr) {
        names.emplace_back("zeMemPutIpcHandle");
    }
    const process_result symbols =
        run_command({"nm", "--dynamic", "--undefined-only", "--format=just-symbols",
                     variable("UCX_PLUGIN_PATH") + "/libucx_ze_core.so"},
                    {"LD_PRELOAD"});
    for (const std::string& symbol : lines_with(symbols.output, "ze")) {
        if (symbol.starts_with("ze") && std::isupper(symbol[2]) != 0) {
            names.push_back(symbol);
        }
    }
    return names;
}

struct planned_copy {
    planned_copy(memory_place to_place, memory_place from_place, size_t size, size_t pieces = 1)
        : to(to_place, size), from(from_place, size), parts(pieces)
    {
    }

    app_buffer to;
    app_buffer from;
    size_t parts;
    bool registers_source = false;
    ucs_status_t status = UCS_OK;
};

/// Copies on every route. The application's own driver calls stay outside the armed stretch.
class sweep
{
public:
    using run_function = std::function<void(sweep&)>;

    explicit sweep(run_function run) : run_(std::move(run))
    {
        plan.emplace_back(ze_device, ze_host, 40 * small, 40);
        plan.emplace_back(ze_device, ze_host, 8 * small, 8);
        plan.emplace_back(ze_device, pageable, 260 * kib);
        plan.emplace_back(pageable, ze_device, 5000);
        plan.emplace_back(ze_device, ze_device, 5000);
        plan.emplace_back(memory_place(ze_device, other_device()), ze_device, 5000);
        plan.emplace_back(ze_device, ze_managed, 5000);
        plan.emplace_back(ze_device, pageable, 8); // through a CPU mapping
        plan.emplace_back(ze_device, pageable, 20000).registers_source = true;
    }

    /// Fails `times` calls from each call of each function on. Returns the functions struck.
    std::set<std::string> over(const name_list& functions, uint64_t times)
    {
        // Polls are as many as timing makes them.
        constexpr uint64_t most_polls = 12;
        std::set<std::string> struck;
        run_with_fault("zeInit", 0); // so that the simulator has met every function
        for (const std::string& function : functions) {
            const uint64_t last = function.ends_with("Status") ? most_polls : UINT64_MAX;
            for (nth_ = 1; nth_ <= last && run_with_fault(function, times); ++nth_) {
                struck.insert(function);
                if (testing::Test::HasFailure()) {
                    return struck;
                }
            }
        }
        return struck;
    }

    /// For a run that has seen an error, and goes on to show that the next operation works.
    void end_fault() const
    {
        simulator()->fail(function_, 1, ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY, 0);
    }

    std::deque<planned_copy> plan;
    int errors = 0;

private:
    bool run_with_fault(const std::string& function, uint64_t times)
    {
        TRACE("call " << nth_ << " of " << function << " fails");
        for (planned_copy& copy : plan) {
            copy.from.fill();
        }
        const zesim::census before = simulator()->live();
        const int errors_before = errors;
        function_ = function;
        simulator()->take_failures();
        simulator()->fail(function, nth_, ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY, times);
        run_(*this);
        end_fault();

        for (const planned_copy& copy : plan) {
            EXPECT_OK(copy.status);
            EXPECT_HOLDS(copy.to, copy.from) << copy.from.place() << " to " << copy.to.place();
        }
        // Whatever the plugin complains of, it names the call and the result.
        const name_list named =
            take_messages(function + " returned ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY");
        EXPECT_TRUE(errors == errors_before || !named.empty()) << "an error without its cause";
        EXPECT_EQ(take_complaints(), name_list{});
        EXPECT_EQ(simulator()->take_violations(), name_list{});
        expect_no_leak(before);
        return !simulator()->take_failures().empty();
    }

    static void expect_no_leak(const zesim::census& before)
    {
        // The driver keeps an export's fd until the memory is freed, unless the loader can put it.
        zesim::census after = simulator()->live();
        after.exports = before.exports;
        EXPECT_TRUE(after == before) << "the driver holds more than before";
    }

    run_function run_;
    std::string function_;
    uint64_t nth_ = 1;
};

ucs_status_t carry_out(const uct_stack& uct, transport_id transport, const planned_copy& copy)
{
    const bool is_put = copy.to.place().kind == ze_device;
    const own_target remote(uct, transport, is_put ? copy.to : copy.from);
    if (remote.key && remote.key->status() != UCS_OK) {
        return remote.key->status();
    }
    const auto memh = copy.registers_source ? uct.register_memory(copy.from) : nullptr;
    const size_t part = copy.to.size() / copy.parts;
    counted_completion done(static_cast<int>(copy.parts));
    for (size_t offset = 0; offset < copy.to.size(); offset += part) {
        uct.post(is_put ? rma_op::put : rma_op::get,
                 {(is_put ? copy.from : copy.to).data() + offset, part}, remote.at(offset), &done);
    }
    const ucs_status_t status = uct.wait(done);
    EXPECT_OK(uct.flush());
    EXPECT_EQ(done.calls, 1);
    return status;
}

sweep uct_sweep(transport_id transport)
{
    return sweep([transport](sweep& state) {
        const uct_stack uct(transport);
        for (planned_copy& copy : state.plan) {
            copy.status = carry_out(uct, transport, copy);
            if (copy.status != UCS_OK) {
                ++state.errors;
                state.end_fault();
                copy.status = carry_out(uct, transport, copy);
            }
        }
    });
}

TRANSPORT_SUITE(call_faults);

SUITE_TAGS(call_faults, "faults exhaustive");

TEST_P(call_faults, any_one_call_fails_and_the_data_still_arrives)
{
    const scoped_variables engines_only(without_kernels);
    const scoped_variables setting({"UCX_ZE_CPU_MAP=y", "UCX_ZE_CPU_MAP_MAX_WRITE=8"});
    const std::set<std::string> struck = uct_sweep(GetParam()).over(all_calls(), 1);
    for (const char* expected : {"zeInit", "zeCommandQueueCreate", "zeCommandListAppendMemoryCopy",
                                 "zeFenceQueryStatus", "zeMemGetIpcHandle", "zeContextDestroy"}) {
        EXPECT_TRUE(struck.contains(expected)) << expected;
    }
}

TEST_P(call_faults, a_call_that_goes_on_failing_is_named_and_the_next_operation_works)
{
    const scoped_variables engines_only(without_kernels);
    const scoped_variables setting({"UCX_ZE_CPU_MAP=y", "UCX_ZE_CPU_MAP_MAX_WRITE=8"});
    sweep runs = uct_sweep(GetParam());
    runs.over(submitting_calls, UINT64_MAX);
    EXPECT_GT(runs.errors, 0);
}

using ucp_faults = simulated;

const variable_list by_ipc{"UCX_TLS=posix,ze_copy,ze_ipc", "UCX_RNDV_THRESH=1"};
const variable_list by_short_copies{"UCX_TLS=posix,ze_copy", "UCX_RNDV_THRESH=inf"};
const variable_list by_fragments{"UCX_TLS=posix,ze_copy", "UCX_RNDV_THRESH=1",
                                 "UCX_RNDV_SCHEME=put_ppln"};

/// Two workers of this process, each on its own thread, so that one simulator serves both.
void on_two_workers(const std::function<void(const ucp_stack&, peer_channel&, int rank)>& body)
{
    int fds[2];
    CHECKED(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, fds) == 0);
    in_threads(2, [&](int rank) {
        peer_channel channel(fds[rank]);
        body(ucp_stack(channel), channel, rank);
    });
}

ucs_status_ptr_t post_side(const ucp_stack& ucp, const planned_copy& message, int rank)
{
    return rank == 0 ? ucp.send(message.from) : ucp.receive(message.to);
}

SUITE_TAGS(ucp_faults, "faults exhaustive");

TEST_TAGS(ucp_faults, any_one_submission_or_poll_fails_and_the_message_still_arrives,
          "unsanitized");
TEST_F(ucp_faults, any_one_submission_or_poll_fails_and_the_message_still_arrives)
{
    name_list functions = submitting_calls;
    functions.insert(functions.end(), {"zeEventQueryStatus", "zeFenceQueryStatus"});
    for (const variable_list& protocol : {by_ipc, by_short_copies, by_fragments}) {
        TRACE(testing::PrintToString(protocol));
        const scoped_variables settings(protocol);
        sweep runs([](sweep& state) {
            on_two_workers([&](const ucp_stack& ucp, peer_channel&, int rank) {
                EXPECT_OK(ucp.wait(post_side(ucp, state.plan[0], rank)));
            });
        });
        runs.plan.clear();
        runs.plan.emplace_back(ze_device, ze_device, 12 * kib);
        EXPECT_TRUE(runs.over(functions, 1).contains("zeCommandListAppendMemoryCopy"));
    }
}

/// Sends a message whose nth copy fails on every engine, and prints what the receiver is told.
/// UCP leaves the other side of a failed rendezvous waiting, so the process just ends.
void send_with_failing_copy(memory_kind to, memory_kind from, uint64_t nth)
{
    constexpr uint64_t attempts = 3;
    const planned_copy first(to, from, 5000);
    const planned_copy second(to, from, 5000);
    on_two_workers([&](const ucp_stack& ucp, peer_channel& channel, int rank) {
        CHECKED(ucp.wait(post_side(ucp, first, rank)));
        channel.barrier();
        if (rank == 0) {
            simulator()->fail("zeCommandListAppendMemoryCopy", nth, ZE_RESULT_ERROR_UNKNOWN,
                              attempts);
        }
        channel.barrier();
        ucs_status_ptr_t request = post_side(ucp, second, rank);
        if (rank == 0) {
            const bool failed = ucp.wait(request) != UCS_OK;
            // Lets a receiver that was wrongly told of the data say so first.
            channel.readable(std::chrono::milliseconds(100));
            channel.send(failed);
            channel.barrier();
        }
        ucs_status_t status = UCS_INPROGRESS;
        wait_until("either side's verdict", [&] {
            ucp_worker_progress(ucp.worker());
            status = ucp_request_check_status(request);
            return status != UCS_INPROGRESS || (channel.readable() && channel.receive<bool>());
        });
        simulator()->reset();
        const bool is_right = status != UCS_OK || second.to.mismatch(second.from).empty();
        std::printf("the receiver has: %s\n", is_right ? ucs_status_string(status) : "WRONG BYTES");
        _exit(is_right ? 0 : 1);
    });
}

process_result outcome_of_failing_copy(variable_list protocol, kind_pair kinds, uint64_t nth)
{
    protocol.emplace_back("UCX_HANDLE_ERRORS=none");
    return peer_process(
               [kinds, nth](peer_channel&) {
                   send_with_failing_copy(kinds.destination, kinds.source, nth);
               },
               protocol, {"prlimit", "--core=0"})
        .outcome();
}

constexpr const char* cause = "zeCommandListAppendMemoryCopy returned ZE_RESULT_ERROR_UNKNOWN";

TEST_F(ucp_faults, a_short_copy_or_fragment_that_no_engine_takes_ends_the_process_with_the_cause)
{
    for (const variable_list& protocol : {by_short_copies, by_fragments}) {
        for (const uint64_t side : {1, 2}) {
            const process_result result =
                outcome_of_failing_copy(protocol, {ze_device, ze_device}, side);
            EXPECT_EQ(result.status, 128 + SIGABRT) << result.output;
            EXPECT_PRED_FORMAT2(testing::IsSubstring, cause, result.output);
        }
    }
}

TEST_F(ucp_faults, a_failed_copy_never_passes_as_delivered_under_any_rendezvous_scheme)
{
    for (const std::string scheme :
         {"UCX_RNDV_SCHEME=auto", "UCX_RNDV_SCHEME=put_zcopy", "UCX_RNDV_SCHEME=get_ppln",
          "UCX_RNDV_SCHEME=put_ppln", "TEST_UCP_MODIFY=RNDV_SCHEME=get_ppln"}) {
        variable_list protocol = by_ipc;
        protocol.push_back(scheme);
        for (const kind_pair kinds : {kind_pair{ze_device, ze_device}, {ze_device, pageable}}) {
            for (const uint64_t nth : {1, 2}) {
                TRACE(scheme << ", " << kinds << ", copy " << nth);
                const process_result result = outcome_of_failing_copy(protocol, kinds, nth);
                EXPECT_TRUE(result.status == 0 || result.status == 128 + SIGABRT) << result.output;
                if (nth == 1 || result.status != 0) {
                    EXPECT_PRED_FORMAT2(testing::IsSubstring, cause, result.output);
                }
            }
        }
    }
}

TEST_F(ucp_faults, a_failed_put_or_get_is_reported_and_the_next_works)
{
    on_two_ranks([](peer_channel& channel, int rank) {
        const ucp_stack ucp(channel);
        app_buffer buffer(ze_device, 2 * mib);
        const ucp_window window(ucp, channel, rank, buffer);
        for (const rma_op direction : both_directions) {
            buffer.fill();
            const uint64_t other_seed = channel.exchange(buffer.seed());
            {
                const broken_call broken("zeCommandListAppendMemoryCopy");
                EXPECT_EQ(window.transfer(direction, buffer),
                          rank == 0 ? UCS_ERR_IO_ERROR : UCS_OK);
            }
            EXPECT_OK(window.transfer(direction, buffer));
            const bool is_source = (rank == 0) == (direction == rma_op::put);
            EXPECT_HOLDS(buffer, is_source ? buffer.seed() : other_seed);
        }
        EXPECT_EQ(take_messages(cause).empty(), rank == 1);
    });
}

} // namespace
} // namespace ucxze::test
