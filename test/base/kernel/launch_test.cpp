// Copies that share a launch, and what happens where none can be made.
#include "test/support/fixtures/rig.h"

#include <deque>
#include <random>

namespace ucxze::test
{
namespace
{

constexpr const char* launch = "zeCommandListAppendLaunchKernel";

/// Puts all of `pinned` in small pieces, each with a completion of its own.
void expect_burst_arrives(rig& uct)
{
    std::deque<counted_completion> done;
    uct.pinned.fill();
    for (size_t offset = 0; offset < uct.pinned.size(); offset += small) {
        uct.post_part(rma_op::put, uct.pinned, offset, small, &done.emplace_back());
    }
    EXPECT_OK(uct.flush());
    for (const counted_completion& each : done) {
        EXPECT_EQ(each.calls, 1);
        EXPECT_OK(each.status);
    }
    EXPECT_HOLDS(uct.remote.buffer, uct.pinned);
}

/// A launch may be passed over while the host is busy, so `round` is repeated until one is made.
void until_launched(const std::function<void()>& round)
{
    const uint64_t before = event_count("kernel_launches");
    wait_until("a launch", [&] {
        round();
        return event_count("kernel_launches") > before || testing::Test::HasFailure();
    });
}

class launches : public testing::TestWithParam<transport_id>
{
    void SetUp() override { SKIP_UNLESS_KERNELS_RUN(); }
};
INSTANTIATE_TEST_SUITE_P(, launches, testing::ValuesIn(both_transports),
                         testing::PrintToStringParamName());

SUITE_TAGS(launches, "ordering");

TEST_P(launches, carry_copies_of_any_size_and_alignment_and_touch_no_other_byte)
{
    rig uct(GetParam(), 256 * kib);
    uct.wait_for_kernel();
    std::mt19937_64 random(fresh_seed());
    for (app_buffer* local : {&uct.pinned, &uct.device, &uct.heap}) {
        for (const rma_op direction : both_directions) {
            TRACE(direction << " with " << local->place());
            app_buffer& to = direction == rma_op::put ? uct.remote.buffer : *local;
            app_buffer& from = direction == rma_op::put ? *local : uct.remote.buffer;
            until_launched([&] {
                to.fill();
                from.fill();
                byte_vector expected = to.read();
                const byte_vector source = from.read();
                constexpr size_t largest = 9000;
                for (size_t at = 0; at + largest < to.size(); at += random() % 20) {
                    const size_t bytes = 1 + random() % (random() % 4 == 0 ? largest : 70);
                    const size_t origin = random() % (from.size() - bytes);
                    const auto [here, there] =
                        direction == rma_op::put ? std::pair(origin, at) : std::pair(at, origin);
                    uct.post(direction, {local->data() + here, bytes}, uct.remote.at(there),
                             nullptr);
                    std::copy_n(&source[origin], bytes, &expected[at]);
                    at += bytes;
                }
                EXPECT_OK(uct.flush());
                EXPECT_HOLDS(to, expected);
            });
        }
    }
}

TEST_P(launches, keep_fences_and_each_operations_own_completion)
{
    rig uct(GetParam(), 64 * small);
    uct.wait_for_kernel();
    until_launched([&] { expect_burst_arrives(uct); });
    until_launched([&] {
        uct.pinned.fill();
        for (const auto& [direction, local] :
             {std::pair(rma_op::put, &uct.pinned), {rma_op::get, &uct.device}}) {
            for (size_t offset = 0; offset < local->size(); offset += small) {
                uct.post_part(direction, *local, offset, small);
            }
            CHECKED(uct_ep_fence(uct.ep(), 0));
        }
        EXPECT_OK(uct.flush());
        EXPECT_HOLDS(uct.device, uct.pinned);
    });
}

TEST_P(launches, take_more_allocations_than_one_has_arguments)
{
    constexpr size_t count = 50;
    rig uct(GetParam(), count * small);
    uct.wait_for_kernel();
    until_launched([&] {
        std::deque<app_buffer> pieces;
        for (size_t index = 0; index < count; ++index) {
            pieces.emplace_back(index % 2 == 0 ? ze_host : ze_device, small);
        }
        for (size_t index = 0; index < count; ++index) {
            uct.post(rma_op::get, pieces[index], uct.remote.at(index * small), nullptr);
        }
        EXPECT_OK(uct.flush());
        const byte_vector all = uct.remote.buffer.read();
        for (size_t index = 0; index < count; ++index) {
            const uint8_t* const start = &all[index * small];
            EXPECT_HOLDS(pieces[index], byte_vector(start, start + small));
        }
    });
}

TRANSPORT_SUITE(launch_faults);

SUITE_TAGS(launch_faults, "faults threads");

// A slow simulator looks like a busy compute engine.
TEST_TAGS(launch_faults, hundreds_of_copies_take_a_few_driver_calls, "unsanitized");
TEST_P(launch_faults, hundreds_of_copies_take_a_few_driver_calls)
{
    const scoped_variables rings(unchecked_rings);
    rig uct(GetParam(), 200 * small);
    uct.wait_for_kernel();
    wait_until("a burst that the host does not interrupt", [&] {
        const auto calls = [] {
            return simulator()->calls(launch) + simulator()->calls("zeCommandListAppendMemoryCopy");
        };
        const uint64_t before = calls();
        expect_burst_arrives(uct);
        return calls() - before < 20;
    });
}

TEST_P(launch_faults, no_module_is_built_for_lone_or_large_copies_or_against_a_setting)
{
    const uint64_t built = simulator()->calls("zeModuleCreate");
    {
        rig uct(GetParam());
        for (int round = 0; round < 20; ++round) {
            EXPECT_OK(uct.transfer(rma_op::put, {uct.pinned.data(), small}, uct.remote.at()));
        }
        for (int round = 0; round < 20; ++round) {
            uct.post(rma_op::put, uct.pinned, uct.remote.at(), nullptr);
        }
        EXPECT_OK(uct.flush());
        EXPECT_HOLDS(uct.remote.buffer, uct.pinned);
    }
    for (const variable_list& setting : {without_kernels, {"UCX_ZE_ENGINE=copy"}}) {
        const scoped_variables chosen(setting);
        rig uct(GetParam(), 64 * small);
        expect_burst_arrives(uct);
        wait_for_service();
    }
    EXPECT_EQ(simulator()->calls("zeModuleCreate"), built);
}

TEST_P(launch_faults, a_driver_that_builds_none_or_runs_none_is_named_once_and_left_alone)
{
    using zesim::kernel_support;
    for (const auto& [support, cause] : {std::pair(kernel_support::no_compiler, "libigc"),
                                         {kernel_support::never_runs, "delivered wrong data"}}) {
        change_modes([support = support](zesim::modes& modes) { modes.kernels = support; });
        rig uct(GetParam(), 64 * small);
        wait_until("the verdict", [&] {
            expect_burst_arrives(uct);
            wait_for_service();
            return event_count("fallback_kernel") > 0;
        });
        const uint64_t calls = simulator()->calls(launch) + simulator()->calls("zeModuleCreate");
        expect_burst_arrives(uct);
        expect_burst_arrives(uct);
        EXPECT_EQ(simulator()->calls(launch) + simulator()->calls("zeModuleCreate"), calls);
        EXPECT_EQ(event_count("kernel_launches"), 0U);
        expect_one_message({"without kernels", cause, "UCX_ZE_KERNELS=n"});
    }
}

TEST_P(launch_faults, copies_take_the_copy_engine_while_the_application_computes)
{
    if (!devices().front().has_copy_only_group()) {
        GTEST_SKIP() << "needs a copy-only queue group";
    }
    rig uct(GetParam(), 64 * small);
    uct.wait_for_kernel();
    simulator()->occupy_compute_engines(true);
    const uint64_t launched = event_count("kernel_launches");
    wait_until("a detour", [&] {
        expect_burst_arrives(uct);
        return event_count("kernel_detours") > 0;
    });
    expect_burst_arrives(uct);
    EXPECT_EQ(event_count("kernel_launches"), launched);
    simulator()->occupy_compute_engines(false);
    until_launched([&] { expect_burst_arrives(uct); });
}

TEST_P(launch_faults, the_copies_of_a_failed_launch_are_made_one_by_one)
{
    rig uct(GetParam(), 64 * small);
    uct.wait_for_kernel();
    for (const char* function : {launch, "zeKernelSetArgumentValue"}) {
        const broken_call broken(function);
        until_launched([&] { expect_burst_arrives(uct); });
        EXPECT_FALSE(take_messages(function + std::string(" returned")).empty());
    }
    until_launched([&] { expect_burst_arrives(uct); });
}

TEST_P(launch_faults, a_fault_while_a_kernel_is_made_costs_no_copy)
{
    for (const char* function :
         {"zeModuleCreate", "zeKernelCreate", "zeKernelSetGroupSize", launch}) {
        for (const uint64_t nth : {1, 2}) {
            TRACE("call " << nth << " of " << function);
            const zesim::census before = simulator()->live();
            {
                rig uct(GetParam(), 64 * small);
                simulator()->fail(function, nth, ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY);
                until_launched([&] { expect_burst_arrives(uct); });
            }
            simulator()->reset();
            take_messages(function + std::string(" returned"));
            EXPECT_EQ(simulator()->live().modules, before.modules);
            EXPECT_EQ(simulator()->live().kernels, before.kernels);
        }
    }
}

TEST_P(launch_faults, a_lost_device_fails_each_copy_of_a_launch_once)
{
    const scoped_variables rings(unchecked_rings);
    rig uct(GetParam(), 64 * small);
    uct.wait_for_kernel();
    const held_copies held;
    const uint64_t before = event_count("kernel_launches");
    std::deque<counted_completion> done;
    for (size_t offset = 0; offset < uct.pinned.size(); offset += small) {
        uct.post_part(rma_op::put, uct.pinned, offset, small, &done.emplace_back());
    }
    wait_until("a launch", [&] { return uct.progress(), event_count("kernel_launches") > before; });
    simulator()->lose_device();
    for (const counted_completion& each : done) {
        EXPECT_EQ(uct.wait(each), UCS_ERR_NO_DEVICE);
        EXPECT_EQ(each.calls, 1);
    }
    EXPECT_FALSE(take_messages("ZE_RESULT_ERROR_DEVICE_LOST").empty());
}

} // namespace
} // namespace ucxze::test
