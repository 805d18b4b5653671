// The kernels themselves, as this driver builds and runs them.
#include "test/base/with_core.h"
#include "test/stub/counters.h"

#include <cstring>
#include <numeric>
#include <random>

namespace ucxze
{
namespace
{

class kernels_of : public with_core
{
protected:
    void SetUp() override
    {
        if (const auto* stub = gpu_stub::find_counters(); stub && !stub->runs_builtin_kernels) {
            GTEST_SKIP() << "needs a driver that runs kernels";
        }
    }

    /// A probe is put off while the compute engine seems busy.
    std::string fault_of(module_kind kind) const
    {
        std::string fault;
        eventually([&] {
            fault = parts->modules.find_fault(gpu, kind);
            return fault.find("busy") == std::string::npos;
        });
        return fault;
    }

    uint64_t count_of(counter_id which) const { return parts->stats.value(which); }
};

TEST_F(kernels_of, each_module_builds_and_passes_its_probe)
{
    EXPECT_EQ(fault_of(module_kind::copies), "");
    EXPECT_EQ(fault_of(module_kind::reductions), "");
    EXPECT_EQ(fault_of(module_kind::fp64_reductions),
              gpu.is_integrated ? "the device has no fp64" : "");
}

TEST_F(kernels_of, copies_pack_and_unpack_rows_of_any_shape)
{
    if (gpu.driver->longest_pitch == 0) {
        GTEST_SKIP() << "needs a driver from 2023 or later";
    }
    ASSERT_EQ(fault_of(module_kind::copies), "");
    constexpr size_t size = 1 << 20;
    std::mt19937_64 random(1);
    const memory_owner memory = allocate_memory(memory_kind::device, gpu, size);
    std::vector<std::byte> expected(size), packed(size), seen(size);
    std::ranges::generate(expected, [&] { return std::byte(random()); });
    parts->streams.copy(memory.get(), expected.data(), size);
    const copy_streams::loan copies = parts->streams.borrow();
    int round = 0;
    EXPECT_TRUE(eventually([&] {
        const size_t unit = 1 << random() % 5;
        const size_t width = unit * (1 + random() % 3), pitch = width + unit * (1 + random() % 3);
        const size_t rows = 3000 + random() % 2000;
        const size_t from = unit * (random() % 9), to = size / 2 + unit * (random() % 9);
        const auto as_pitch = [](size_t bytes) { return static_cast<ptrdiff_t>(bytes); };
        copies->post(
            {packed.data(), memory.get() + from, width, rows, as_pitch(width), as_pitch(pitch)});
        copies->finish();
        copies->post(
            {memory.get() + to, packed.data(), width, rows, as_pitch(pitch), as_pitch(width)});
        copies->finish();
        for (size_t row = 0; row < rows; ++row) {
            std::memcpy(&expected[to + row * pitch], &expected[from + row * pitch], width);
        }
        return ++round >= 20 && count_of(counter_id::kernel_launches) >= 20;
    }));
    parts->streams.copy(seen.data(), memory.get(), size);
    EXPECT_TRUE(seen == expected);
}

class reductions_by_kernel : public kernels_of
{
protected:
    static constexpr size_t count = 3001, inputs = 4, pitch = 12288;

    void SetUp() override
    {
        kernels_of::SetUp();
        if (!IsSkipped()) {
            ASSERT_EQ(fault_of(module_kind::reductions), "");
            std::mt19937_64 random(1);
            std::ranges::generate(values, [&] {
                return std::ldexp(float(random() % 9999) - 5000, int(random() % 30));
            });
            parts->streams.copy(memory.get(), values.data(), inputs * pitch);
        }
    }

    reduction sum_into(std::byte* result) const
    {
        return {element_type::float32, kernels::op_sum, count,  result, memory.get() + 2 * pitch,
                memory.get(),          pitch,           inputs, 2};
    }
    std::vector<float> read(const std::byte* array) const
    {
        std::vector<float> seen(count);
        parts->streams.copy(seen.data(), array, count * sizeof(float));
        return seen;
    }

    std::vector<float> values = std::vector<float>(inputs * pitch / sizeof(float));
    const memory_owner memory = allocate_memory(memory_kind::device, gpu, (inputs + 1) * pitch);
};

TEST_F(reductions_by_kernel, add_floats_in_the_order_of_their_inputs_in_place_or_not)
{
    std::vector<float> sums(count);
    for (size_t index = 0; index < inputs * count; ++index) {
        sums[index % count] += values[index / count * pitch / sizeof(float) + index % count];
    }
    for (std::byte* const result : {memory.get() + inputs * pitch, memory.get() + 2 * pitch}) {
        EXPECT_TRUE(
            eventually([&] { return parts->streams.borrow()->reduce(gpu, sum_into(result)); }));
        EXPECT_EQ(read(result), sums);
    }
}

TEST_TAGS(reductions_by_kernel, are_never_repeated_and_one_in_place_reports_its_failure, "faults");
TEST_F(reductions_by_kernel, are_never_repeated_and_one_in_place_reports_its_failure)
{
    if (sim == nullptr) {
        GTEST_SKIP() << "steers the simulated driver";
    }
    constexpr const char* launch = "zeCommandListAppendLaunchKernel";
    for (const bool is_in_place : {false, true}) {
        const reduction work = sum_into(memory.get() + (is_in_place ? 2 : inputs) * pitch);
        const uint64_t before = sim->calls(launch);
        bool has_thrown = false;
        sim->fail(launch, 1, ZE_RESULT_ERROR_UNKNOWN);
        EXPECT_TRUE(eventually([&] {
            try {
                EXPECT_FALSE(parts->streams.borrow()->reduce(gpu, work));
            } catch (const error&) {
                has_thrown = true;
            }
            return sim->calls(launch) > before;
        }));
        EXPECT_EQ(sim->calls(launch), before + 1);
        EXPECT_EQ(has_thrown, is_in_place);
    }
}

} // namespace
} // namespace ucxze
