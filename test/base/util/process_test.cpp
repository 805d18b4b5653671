// The process's life: reopening, fork, exit, and other modules beside us.
#include "src/ucx/release/abi.h"
#include "test/support/fixtures/conversation.h"
#include "test/support/fixtures/rig.h"

#include <sys/wait.h>
#include <ucm/api/ucm.h>

namespace ucxze::test
{
namespace
{

/// Runs `body`, which ends the process itself. A late driver call would abort it.
template <class Body>
std::string expect_clean_exit(Body body)
{
    const process_result result = peer_process([body](peer_channel&) { body(); },
                                               {"ZESIM_ABORT_ON_VIOLATION=y", "UCX_ZE_THREADS=2",
                                                "LSAN_OPTIONS=detect_leaks=0"})
                                      .outcome();
    EXPECT_EQ(result.status, 0) << result.output;
    EXPECT_EQ(lines_with(result.output, "LEAK"), std::vector<std::string>{});
    EXPECT_EQ(lines_with(result.output, " ERROR "), std::vector<std::string>{});
    return result.output;
}

void exit_with_verdict()
{
    std::exit(testing::Test::HasFailure() ? 1 : 0);
}

using at_exit = simulated;

SUITE_TAGS(at_exit, "faults");

TEST_F(at_exit, without_clean_up_while_copies_and_threads_are_busy)
{
    for (const transport_id transport : both_transports) {
        expect_clean_exit([transport] {
            const ucp_stack ucp;
            expect_message_arrives(ucp, ze_device, bulk);
            rig uct(transport, 4 * mib);
            for (int i = 0; i < 50; ++i) {
                uct.post(both_directions[i % 2], uct.heap, uct.remote.at(), nullptr);
            }
            uct_iface_event_arm(uct.iface(), UCT_EVENT_SEND_COMP);
            exit_with_verdict();
        });
    }
}

std::optional<uct_stack> closed_at_exit;

// Handlers that were registered before the driver started run after it has unloaded.
TEST_F(at_exit, clean_up_from_a_static_destructor_makes_no_driver_call)
{
    const std::string output = expect_clean_exit([] {
        std::atexit([] {
            const uint64_t before = simulator()->calls();
            closed_at_exit.reset();
            std::printf("%lu calls in clean-up\n", simulator()->calls() - before);
        });
        const app_buffer from(pageable, bulk);
        const app_buffer to({ze_device, other_device()}, bulk);
        EXPECT_OK(closed_at_exit.emplace().copy(rma_op::put, to, from));
        EXPECT_HOLDS(to, from);
        closed_at_exit->post(rma_op::put, from, to, nullptr);
        exit_with_verdict();
    });
    EXPECT_EQ(lines_with(output, "clean-up"), std::vector<std::string>{"0 calls in clean-up"});
}

using after_fork = simulated;

SUITE_TAGS(after_fork, "faults");

TEST_F(after_fork, a_child_may_exit_or_clean_up_and_the_parents_copies_go_on)
{
    expect_clean_exit([] {
        for (const transport_id transport : both_transports) {
            rig uct(transport);
            uct.expect_working();
            for (const bool cleans_up : {false, true}) {
                uct.heap.fill();
                counted_completion done;
                held_copies held;
                uct.post(rma_op::put, uct.heap, uct.remote.at(), &done);
                // A sanitizer's allocator does not survive a fork while threads are starting.
                wait_until("staging", [&] { return uct.progress(), simulator()->pending() > 0; });
                uct.progress_a_while();
                uct_iface_event_arm(uct.iface(), UCT_EVENT_SEND_COMP);
                const pid_t child = fork();
                if (child == 0) {
                    alarm(patience.count());
                    if (cleans_up) {
                        uct.remote.key.reset();
                        uct.remote.memh.reset();
                        uct.close_interface();
                    }
                    std::exit(0);
                }
                EXPECT_EQ(status_of(child), 0);
                held.release();
                EXPECT_OK(uct.wait(done));
                EXPECT_HOLDS(uct.remote.buffer, uct.heap);
            }
        }
        exit_with_verdict();
    });
}

// The async thread holds the interface's lock for much of this time, and the child has no such
// thread to give it back.
// The simulator's thread may be inside a sanitizer's allocator at the fork.
TEST_TAGS(after_fork, a_child_closes_an_interface_that_the_async_thread_was_working_on,
          "unsanitized");
TEST_F(after_fork, a_child_closes_an_interface_that_the_async_thread_was_working_on)
{
    expect_clean_exit([] {
        const scoped_variables setting({"UCX_ZE_THREADS=0"});
        rig uct(ze_copy, 4 * mib);
        for (int round = 0; round < 20; ++round) {
            uct.post(rma_op::get, uct.heap, uct.remote.at(), nullptr);
            uct_iface_event_arm(uct.iface(), UCT_EVENT_SEND_COMP);
            usleep(100 * round);
            const pid_t child = fork();
            if (child == 0) {
                alarm(10);
                uct.close_interface();
                _exit(0);
            }
            ASSERT_EQ(status_of(child), 0);
            EXPECT_OK(uct.flush());
        }
        EXPECT_HOLDS(uct.heap, uct.remote.buffer);
        exit_with_verdict();
    });
}

TEST_F(after_fork, a_program_started_by_exec_inherits_no_descriptor)
{
    const auto inherited = [] {
        return lines_with(run_command({"ls", "-l", "/proc/self/fd"}, {"LD_PRELOAD"}).output, "->");
    };
    const uct_stack starts_async_thread; // whose descriptors are UCS's own
    const size_t before = inherited().size();
    const scoped_variables setting({"UCX_ZE_CPU_MAP=y"});
    uct_stack uct(ze_ipc);
    memory_owner owner;
    uct.connect(owner.address());
    const offered_buffer remote = owner.offer(ze_device, bulk);
    const remote_key key = uct.unpack(remote.key);
    const own_target exported(uct, ze_ipc, {{ze_device, other_device()}, bulk});
    counted_completion done;
    uct.post(rma_op::get, exported.buffer, {remote.address, key.get()}, &done);
    uct_iface_event_arm(uct.iface(), UCT_EVENT_SEND_COMP);
    EXPECT_EQ(inherited().size(), before) << testing::PrintToString(inherited());
    EXPECT_OK(uct.wait(done));
    EXPECT_HOLDS(exported.buffer, remote.seed);
}

using contexts = simulated;

SUITE_TAGS(contexts, "faults");

TEST_F(contexts, a_hundred_opens_and_closes_leave_nothing_behind)
{
    const scoped_variables setting({"UCX_TLS=self,ze_copy,ze_ipc"});
    const auto open_and_close = [] {
        const ucp_stack ucp;
        expect_message_arrives(ucp, ze_device, 100);
        expect_message_arrives(ucp, ze_device, 100 * kib);
    };
    open_and_close();
    const zesim::census before = simulator()->live();
    const size_t fds = read_entries("/proc/self/fd").size();
    for (int round = 0; round < 100; ++round) {
        open_and_close();
    }
    EXPECT_TRUE(simulator()->live() == before);
    EXPECT_EQ(read_entries("/proc/self/fd").size(), fds);
}

TEST_TAGS(contexts, threads_open_and_close_theirs_while_others_transfer, "threads");
TEST_F(contexts, threads_open_and_close_theirs_while_others_transfer)
{
    const scoped_variables setting({"UCX_TLS=self,ze_copy,ze_ipc"});
    in_threads(3, [](int thread) {
        for (int round = 0; round < 8; ++round) {
            const ucp_stack ucp;
            expect_message_arrives(ucp, {ze_device, round % device_count()}, 40 << (6 * thread));
        }
    });
}

/// What libucm_ze and CUDA's hooks send when they see a call.
void send_event(ucm_event_type_t type, const app_buffer& buffer, ucs_memory_type_t claimed)
{
    ucm_event_t event{};
    event.mem_type.address = buffer.base();
    event.mem_type.size = buffer.size() + 2 * app_buffer::guard;
    event.mem_type.mem_type = claimed;
#if UCXZE_UCX_SINCE(22)
    event.mem_type.sys_dev = UCS_SYS_DEVICE_ID_UNKNOWN;
#endif
    reinterpret_cast<void (*)(ucm_event_type_t, ucm_event_t*)>(
        dlsym(RTLD_DEFAULT, "ucm_event_dispatch"))(type, &event);
}

void detect_among_foreign_events()
{
    const ucp_stack ucp;
    const app_buffer source(ze_device, 3000);
    const auto expect_true_type = [&](const app_buffer& buffer) {
        // Shared memory that migrates is kept from UCP's memcpy.
        const memory_kind seen = buffer.place().on_gpu() ? ze_device : buffer.place().kind;
        EXPECT_EQ(type_seen_by(ucp, buffer), memory_type(seen)) << buffer.place();
        EXPECT_OK(ucp.wait_all({ucp.receive(buffer), ucp.send(source)}));
        EXPECT_HOLDS(buffer, source);
    };
    for (const memory_kind kind : all_kinds) {
        app_buffer buffer(kind, source.size());
        // An earlier allocation at this address, whose free the hooks missed; then one they saw.
        for (const ucm_event_type_t type : {UCM_EVENT_MEM_TYPE_ALLOC, UCM_EVENT_MEM_TYPE_FREE}) {
            for (const auto claimed : {UCS_MEMORY_TYPE_ZE_MANAGED, UCS_MEMORY_TYPE_CUDA}) {
                buffer.fill();
                send_event(type, buffer, claimed);
                expect_true_type(buffer);
            }
        }
    }
}

TEST_F(contexts, detection_stays_right_when_another_module_sends_memory_type_events)
{
    for (const char* cache : {"UCX_MEMTYPE_CACHE", "UCX_MEMTYPE_CACHE=y"}) {
        TRACE(cache);
        in_fresh_process({cache}, [] { detect_among_foreign_events(); });
    }
}

} // namespace
} // namespace ucxze::test
