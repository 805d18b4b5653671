// Copies that fail, hang, are slow, or lose their device.
#include "test/support/fixtures/rig.h"

#include <poll.h>
#include <sys/resource.h>

#include <thread>

namespace ucxze::test
{
namespace
{

using namespace std::chrono_literals;

constexpr const char* append = "zeCommandListAppendMemoryCopy";
constexpr const char* lost = "returned ZE_RESULT_ERROR_DEVICE_LOST";
const variable_list impatient{"UCX_ZE_TIMEOUT=250ms"};

void expect_once(const counted_completion& completion, ucs_status_t status)
{
    EXPECT_EQ(completion.calls, 1);
    EXPECT_EQ(completion.count, 0);
    EXPECT_STREQ(ucs_status_string(completion.status), ucs_status_string(status));
}

std::string wait_for_report(const uct_stack& uct)
{
    std::vector<std::string> reports;
    wait_until("the report", [&] {
        uct.progress();
        return !(reports = take_messages("overdue")).empty();
    });
    return reports[0];
}

TRANSPORT_SUITE(device_loss);

SUITE_TAGS(device_loss, "faults");

TEST_P(device_loss, a_hang_of_the_applications_own_queue_fails_no_copy_that_is_merely_slow)
{
    rig uct(GetParam());
    change_modes([](zesim::modes& modes) { modes.others_hang = true; });
    counted_completion copy;
    held_copies held;
    const uint64_t looks = simulator()->calls("zeDeviceGetStatus");
    uct.post_part(rma_op::put, uct.pinned, 0, bulk, &copy);
    wait_until("a look at the device", [&] {
        uct.progress();
        return simulator()->calls("zeDeviceGetStatus") > looks;
    });
    held.release();
    EXPECT_OK(uct.wait(copy));
    EXPECT_HOLDS(uct.remote.buffer, uct.pinned);
}

TEST_P(device_loss, fails_every_outstanding_operation_and_flush_exactly_once)
{
    const scoped_variables engines_only(without_kernels);
    rig uct(GetParam());
    const auto second = uct.new_endpoint(uct.address());
    const std::array locals{&uct.pinned, &uct.heap, &uct.device};
    std::vector<counted_completion> copies(600);
    std::array<counted_completion, 3> flushes;
    held_copies held;
    for (size_t i = 0; i < copies.size(); ++i) {
        uct_ep_h ep = i % 5 == 0 ? second.get() : uct.ep();
        uct.post_part(both_directions[i % 2], *locals[i % 3], 0, i % 7 == 0 ? bulk : small,
                      &copies[i], ep);
        if (i % 250 == 249) {
            CHECKED(uct_ep_fence(ep, 0));
        }
    }
    post_flush(uct, uct.ep(), flushes[0]);
    post_flush(uct, second.get(), flushes[1]);
    post_flush(uct, nullptr, flushes[2]);
    simulator()->lose_device(0);
    uct.wait(flushes[2]);
    uct.progress_a_while();
    for (const counted_completion& copy : copies) {
        expect_once(copy, UCS_ERR_NO_DEVICE);
    }
    for (const counted_completion& flush : flushes) {
        expect_once(flush, UCS_ERR_NO_DEVICE);
    }
    EXPECT_EQ(uct.transfer(rma_op::put, uct.pinned, uct.remote.at()), UCS_ERR_NO_DEVICE);
    EXPECT_FALSE(take_messages(lost).empty());
}

TEST_P(device_loss, spares_the_other_card)
{
    SKIP_UNLESS_SEVERAL_DEVICES();
    rig uct(GetParam());
    const own_target far(uct, GetParam(), {{ze_device, other_device()}, bulk});
    counted_completion doomed;
    counted_completion spared;
    held_copies held;
    uct.post(rma_op::put, uct.pinned, uct.remote.at(), &doomed);
    uct.post(rma_op::put, uct.pinned, far.at(), &spared);
    simulator()->lose_device(0);
    EXPECT_EQ(uct.wait(doomed), UCS_ERR_NO_DEVICE);
    held.release();
    EXPECT_OK(uct.wait(spared));
    EXPECT_HOLDS(far.buffer, uct.pinned);
    expect_one_message({lost, "GPU0"});
}

TEST_P(device_loss, wakes_a_sleeping_worker)
{
    rig uct(GetParam());
    counted_completion done;
    held_copies held;
    uct.post(rma_op::get, uct.heap, uct.remote.at(), &done);
    pollfd request{-1, POLLIN, 0};
    CHECKED(uct_iface_event_fd_get(uct.iface(), &request.fd));
    CHECKED(uct_iface_event_arm(uct.iface(), UCT_EVENT_SEND_COMP));
    simulator()->lose_device();
    ASSERT_EQ(poll(&request, 1, std::chrono::milliseconds(patience).count()), 1);
    EXPECT_EQ(done.calls, 0) << "called back outside progress";
    EXPECT_EQ(uct.wait(done), UCS_ERR_NO_DEVICE);
    expect_one_message({lost});
}

TEST_P(device_loss, teardown_returns_and_releases_everything)
{
    const app_buffer first_use(ze_device, 1);
    const zesim::census before = simulator()->live();
    {
        rig uct(GetParam());
        counted_completion done(2);
        held_copies held;
        uct.post(rma_op::put, uct.pinned, uct.remote.at(), &done);
        uct.post(rma_op::get, uct.heap, uct.remote.at(), &done);
        simulator()->lose_device();
        uct.close_interface();
        expect_once(done, UCS_ERR_NO_DEVICE);
    }
    EXPECT_TRUE(simulator()->live() == before);
    EXPECT_FALSE(take_messages(lost).empty());
}

TRANSPORT_SUITE(copy_failure);

SUITE_TAGS(copy_failure, "faults");

TEST_P(copy_failure, without_a_completion_goes_to_the_next_flush_and_to_no_later_one)
{
    rig uct(GetParam());
    for (const bool whole_interface : {false, true}) {
        {
            const broken_call broken(append);
            uct.post(rma_op::put, uct.pinned, uct.remote.at(), nullptr);
            uct.progress_a_while();
        }
        EXPECT_EQ(whole_interface ? flush_interface(uct) : uct.flush(), UCS_ERR_IO_ERROR);
        uct.expect_working();
        EXPECT_OK(flush_interface(uct));
    }
    expect_one_message({append, "ZE_RESULT_ERROR_UNKNOWN", "1048576 bytes", "GPU0"});
}

TEST_P(copy_failure, on_a_closed_endpoint_goes_to_the_interface_flush)
{
    rig uct(GetParam());
    {
        const broken_call broken(append);
        uct.post(rma_op::put, uct.pinned, uct.remote.at(), nullptr,
                 uct.new_endpoint(uct.address()).get());
    }
    EXPECT_EQ(flush_interface(uct), UCS_ERR_IO_ERROR);
    expect_one_message({append});
    uct.expect_working();
}

TEST_P(copy_failure, of_one_copy_spares_the_others_of_its_batch)
{
    const scoped_variables engines_only(without_kernels);
    rig uct(GetParam());
    constexpr int count = 40;
    counted_completion done(count);
    simulator()->fail(append, count / 2, ZE_RESULT_ERROR_UNKNOWN);
    for (size_t i = 0; i < count; ++i) {
        uct.post_part(rma_op::put, uct.pinned, i * small, small, &done);
    }
    EXPECT_OK(uct.wait(done));
    EXPECT_EQ(difference(uct.remote.buffer.read(),
                         [&] {
                             byte_vector expected = pattern(uct.remote.buffer.seed(), bulk);
                             std::copy_n(uct.pinned.data(), count * small, expected.begin());
                             return expected;
                         }()),
              "");
    expect_one_message({append, "retried"});
}

// A copy that was declared over, and lands later, would overwrite what the caller has put there.
TEST_P(copy_failure, of_polling_never_ends_a_copy_that_is_still_running)
{
    rig uct(GetParam());
    counted_completion done;
    held_copies held(1);
    uct.post(rma_op::get, uct.pinned, uct.remote.at(), &done);
    for (const char* poll : {"zeEventQueryStatus", "zeFenceQueryStatus"}) {
        simulator()->fail(poll, 1, ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY, 5);
    }
    uct.progress_a_while();
    EXPECT_FALSE(done.done());
    held.release();
    EXPECT_OK(uct.wait(done));
    EXPECT_HOLDS(uct.pinned, uct.remote.buffer);
}

TEST_P(copy_failure, to_get_a_file_descriptor_never_completes_an_operation_twice)
{
    rig uct(GetParam());
    rlimit usual{};
    CHECKED(getrlimit(RLIMIT_NOFILE, &usual) == 0);
    const rlimit none{0, usual.rlim_max};
    counted_completion done;
    CHECKED(setrlimit(RLIMIT_NOFILE, &none) == 0);
    uct.post(rma_op::put, uct.pinned, uct.remote.at(), &done);
    CHECKED(setrlimit(RLIMIT_NOFILE, &usual) == 0);
    EXPECT_OK(uct.flush());
    expect_once(done, UCS_OK);
    EXPECT_HOLDS(uct.remote.buffer, uct.pinned);
}

using hangs = simulated;

SUITE_TAGS(hangs, "faults");

TEST_F(hangs, an_overdue_copy_is_reported_once_with_device_engine_size_and_peer)
{
    const scoped_variables setting(impatient);
    uct_stack uct(ze_ipc);
    memory_owner owner({"UCX_ZE_TIMEOUT"});
    uct.connect(owner.address());
    const offered_buffer remote = owner.offer({ze_device, other_device()}, 300001);
    const remote_key key = uct.unpack(remote.key);
    const app_buffer local(ze_host, remote.size);
    counted_completion done;
    held_copies held;
    uct.post(rma_op::get, local, {remote.address, key.get()}, &done);
    const std::string report = wait_for_report(uct);
    const bool on_copy_engine = placement(ze_host, remote.place).group == engine_group::copy_only;
    for (const std::string& part : {std::string("300001 bytes"),
                                    std::string(on_copy_engine ? "copy engine" : "compute engine"),
                                    std::string(other_device() == 0 ? "GPU0" : "GPU1"),
                                    "process " + std::to_string(owner.peer().process().pid())}) {
        EXPECT_PRED_FORMAT2(testing::IsSubstring, part, report);
    }
    uct.progress_a_while();
    EXPECT_FALSE(done.done());
    held.release();
    EXPECT_OK(uct.wait(done));
    EXPECT_HOLDS(local, remote.seed);
}

TEST_F(hangs, is_reported_though_nobody_progresses)
{
    const scoped_variables setting(impatient);
    rig uct(ze_copy);
    held_copies held;
    uct.post(rma_op::put, uct.pinned, uct.remote.at(), nullptr);
    wait_until("the report", [] { return !take_messages("overdue").empty(); });
    held.release();
    EXPECT_OK(uct.flush());
    EXPECT_HOLDS(uct.remote.buffer, uct.pinned);
}

TEST_F(hangs, a_short_copy_is_reported_when_overdue_and_fails_when_the_device_is_lost)
{
    const scoped_variables setting(impatient);
    rig uct(ze_copy);
    held_copies held;
    const std::jthread reset_engine([] {
        wait_until("the report", [] { return !take_messages("overdue").empty(); });
        simulator()->lose_device();
    });
    EXPECT_EQ(uct_ep_put_short(uct.ep(), uct.heap.data(), 8, uct.remote.at().address, 0),
              UCS_ERR_NO_DEVICE);
    expect_one_message({lost});
}

TEST_F(hangs, teardown_returns_and_leaves_alone_what_the_engine_may_still_use)
{
    in_fresh_process(impatient, [] {
        for (const transport_id transport : both_transports) {
            const app_buffer local(pageable, bulk);
            const app_buffer device(ze_device, bulk);
            counted_completion done;
            held_copies held;
            {
                uct_stack uct(transport);
                const own_target remote(uct, transport, device);
                uct.post(rma_op::put, local, remote.at(), &done);
                uct.progress_a_while();
            }
            expect_one_message({"overdue"});
            EXPECT_FALSE(take_messages("left to a hung engine").empty());
            EXPECT_EQ(done.calls, 0);
            held.release();
            wait_for_idle_engines();
            EXPECT_HOLDS(device, local);
            const scoped_variables usual({"UCX_ZE_TIMEOUT"});
            rig(transport).expect_working();
        }
    });
}

TEST_F(hangs, in_a_probe_sends_the_copy_through_the_host)
{
    SKIP_UNLESS_SEVERAL_DEVICES();
    in_fresh_process(impatient, [] {
        const app_buffer from(ze_device, bulk);
        const app_buffer to({ze_device, other_device()}, bulk);
        const held_copies held(1);
        EXPECT_OK(uct_stack().copy(rma_op::put, to, from));
        EXPECT_HOLDS(to, from);
        expect_one_message({"staged through the host", "did not finish"});
    });
}

TEST_F(hangs, a_lost_device_fails_ucp_requests_and_the_worker_closes)
{
    on_two_ranks([](peer_channel& channel, int rank) {
        const ucp_stack ucp(channel);
        const app_buffer buffer(ze_device, bulk);
        const ucp_window window(ucp, channel, rank, buffer);
        ASSERT_OK(window.transfer(rma_op::put, buffer));
        if (rank == 0) {
            const held_copies held;
            const std::array requests{
                ucp.post(rma_op::put, buffer, window.address(), window.key()),
                ucp.post(rma_op::get, buffer, window.address(), window.key())};
            simulator()->lose_device();
            for (ucs_status_ptr_t request : requests) {
                EXPECT_EQ(ucp.wait(request), UCS_ERR_NO_DEVICE);
            }
            EXPECT_FALSE(take_messages(lost).empty());
        }
        channel.barrier();
    });
}

TEST_F(hangs, a_ucp_worker_can_be_destroyed_over_a_hung_copy)
{
    // UCP never frees what the two unfinished requests hold.
    in_fresh_process({impatient[0], "UCX_TLS=posix,ze_copy", "LSAN_OPTIONS=detect_leaks=0"}, [] {
        const app_buffer to(ze_device, 4 * mib);
        const app_buffer from(ze_device, 4 * mib);
        held_copies held;
        try {
            const ucp_stack ucp;
            ucp_request_free(ucp.receive(to));
            ucp_request_free(ucp.send(from));
            wait_until("the report", [&] {
                ucp_worker_progress(ucp.worker());
                return !take_messages("overdue").empty();
            });
            throw std::runtime_error("skips the orderly close, which would wait for the message");
        } catch (const std::runtime_error&) {
            EXPECT_FALSE(take_messages("left to a hung engine").empty());
        }
        take_complaints(); // UCP's own, of the requests that never ended
        simulator()->lose_device();
    });
}

using hangs_large = simulated;

SUITE_TAGS(hangs_large, "faults large");

// Longer than a 32-bit count of nanoseconds.
TEST_F(hangs_large, a_copy_that_takes_five_seconds_succeeds_without_a_word)
{
    rig uct(ze_copy);
    counted_completion done;
    held_copies held;
    uct.post(rma_op::get, uct.heap, uct.remote.at(), &done);
    const std::jthread release([&] {
        std::this_thread::sleep_for(5s);
        held.release();
    });
    EXPECT_OK(uct.wait(done));
    EXPECT_HOLDS(uct.heap, uct.remote.buffer);
}

} // namespace
} // namespace ucxze::test
