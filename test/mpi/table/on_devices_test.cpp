// Collectives that are large enough to keep their data on the devices.
#include "test/mpi/table/scene.h"

#include <cmath>
#include <cstring>

namespace ucxze::test
{
namespace
{

constexpr int many = 300007; // ints

class on_devices : public testing::Test
{
protected:
    void SetUp() override { SKIP_UNLESS_KERNELS_RUN(); }

    /// The first call has the kernel built, and a busy host can make a rank pass it over.
    static void until_kernels_reduce(const std::function<void()>& round)
    {
        const uint64_t before = event_count("kernel_reductions");
        for (int is_done = 0; is_done == 0;) {
            round();
            wait_for_service();
            is_done = event_count("kernel_reductions") > before || HasFailure() ? 1 : 0;
            MPI_Allreduce(MPI_IN_PLACE, &is_done, 1, MPI_INT, MPI_MIN, world);
        }
    }
};

SUITE_TAGS(on_devices, "interposer");

TEST_F(on_devices, reductions_give_what_they_give_on_the_host)
{
    const std::vector<int> counts = [] {
        std::vector<int> uneven(ranks, 1001);
        uneven.front() = many;
        uneven.back() = ranks > 2 ? 0 : 7;
        return uneven;
    }();
    until_kernels_reduce([&] {
        expect_as_on_host([&](scene& stage) {
            const auto ints = [&stage](size_t count = many) {
                return stage.buffer(count * sizeof(int));
            };
            const uint8_t* const sent = ints(many + size_t{1001} * ranks);
            MPI_Allreduce(sent, ints(), many, MPI_INT, MPI_MAX, world);
            MPI_Allreduce(MPI_IN_PLACE, ints(), many, MPI_UNSIGNED, MPI_SUM, world);
            MPI_Reduce(sent, ints(), many, MPI_INT, MPI_BXOR, ranks - 1, world);
            uint8_t* const both = ints();
            MPI_Reduce(rank == 0 ? MPI_IN_PLACE : both, both, many, MPI_INT, MPI_MIN, 0, world);
            MPI_Reduce_scatter(sent, ints(), counts.data(), MPI_UNSIGNED, MPI_SUM, world);
            MPI_Reduce_scatter_block(sent, ints(), many / ranks, MPI_UNSIGNED, MPI_PROD, world);
        });
    });
}

TEST_TAGS(on_devices, a_reduction_of_several_steps_gives_the_ranks_order_with_a_kernel_or_without,
          "exhaustive");
TEST_F(on_devices, a_reduction_of_several_steps_gives_the_ranks_order_with_a_kernel_or_without)
{
    constexpr size_t count = 9 * mib + 5;
    const auto value = [](size_t index, int of_rank) {
        return float(int(index % 9973) - 5000) * float(1 + (index + of_rank) % 3 * 77777) /
               float(3 + of_rank);
    };
    byte_vector given(count * sizeof(float)), sums(given.size());
    for (size_t index = 0; index < count; ++index) {
        float sum = value(index, 0);
        for (int other = 1; other < ranks; ++other) {
            sum += value(index, other);
        }
        const float own = value(index, rank);
        std::memcpy(&given[index * sizeof(float)], &own, sizeof own);
        std::memcpy(&sums[index * sizeof(float)], &sum, sizeof sum);
    }
    app_buffer both({ze_device, rank % device_count()}, given.size());
    const auto round = [&] {
        both.write(given);
        MPI_Allreduce(MPI_IN_PLACE, both.data(), count, MPI_FLOAT, MPI_SUM, world);
        EXPECT_HOLDS(both, sums);
    };
    if (simulator() != nullptr) {
        simulator()->fail("zeKernelCreate", 1, ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY, UINT64_MAX);
        round();
        wait_for_service();
        simulator()->reset();
        take_messages("zeKernelCreate returned");
    }
    until_kernels_reduce(round);
}

TEST_F(on_devices, blocks_are_exchanged_as_on_the_host)
{
    constexpr int block = 70001;
    expect_as_on_host([](scene& stage) {
        const auto blocks = [&stage] { return stage.buffer(sizeof(int) * block * ranks); };
        const uint8_t* const sent = blocks();
        MPI_Alltoall(sent, block, MPI_INT, blocks(), block * 4, MPI_BYTE, world);
        MPI_Alltoall(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, blocks(), block, MPI_INT, world);
        MPI_Allgather(sent, block, MPI_INT, blocks(), block, MPI_INT, world);
        MPI_Allgather(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, blocks(), block, MPI_INT, world);
    });
    scene stage(placing::device);
    uint8_t* const all = stage.buffer(sizeof(int) * block * ranks);
    const traffic local(transport_id::ze_copy);
    MPI_Allgather(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, all, block, MPI_INT, world);
    if (device_count() == 1 || can_reach(0, 1)) {
        EXPECT_EQ(local.bytes(), 0U) << "they went through the host";
    }
}

TEST_F(on_devices, our_messages_meet_no_receive_of_the_application_and_end_with_its_communicator)
{
    expect_as_on_host([](scene& stage) {
        MPI_Comm reversed = MPI_COMM_NULL;
        MPI_Comm_split(world, 0, -rank, &reversed);
        MPI_Request any = MPI_REQUEST_NULL;
        MPI_Irecv(stage.buffer(8), 8, MPI_BYTE, MPI_ANY_SOURCE, MPI_ANY_TAG, reversed, &any);
        uint8_t* const both = stage.buffer(many * sizeof(int));
        MPI_Allreduce(MPI_IN_PLACE, both, many, MPI_INT, MPI_BOR, reversed);
        MPI_Send(both, 8, MPI_BYTE, ranks - 1 - rank, 0, reversed);
        MPI_Wait(&any, MPI_STATUS_IGNORE);
        MPI_Comm_free(&reversed);
    });
}

TEST_TAGS(on_devices, a_kernel_that_fails_in_place_is_an_error_on_every_rank, "faults");
TEST_F(on_devices, a_kernel_that_fails_in_place_is_an_error_on_every_rank)
{
    SKIP_UNLESS_SIMULATED();
    scene stage(placing::device);
    uint8_t* const both = stage.buffer(many * sizeof(int));
    const auto reduce = [both] {
        return MPI_Allreduce(MPI_IN_PLACE, both, many, MPI_INT, MPI_BOR, world);
    };
    until_kernels_reduce(reduce);
    MPI_Comm_set_errhandler(world, MPI_ERRORS_RETURN);
    if (rank == 0) {
        simulator()->fail("zeCommandListAppendLaunchKernel", 1, ZE_RESULT_ERROR_UNKNOWN);
    }
    while (reduce() == MPI_SUCCESS) {
    }
    EXPECT_EQ(
        take_messages(rank == 0 ? "a kernel has failed" : "of another rank has failed").size(), 1U);
    take_messages("zeCommandListAppendLaunchKernel returned");
    EXPECT_EQ(reduce(), MPI_SUCCESS);
    MPI_Comm_set_errhandler(world, MPI_ERRORS_ARE_FATAL);
}

} // namespace
} // namespace ucxze::test
