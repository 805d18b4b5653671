// Threads, counts beyond 2 GiB, failed copies, and what Open MPI is told of us.
#include "test/mpi/table/scene.h"

#include "mpi/ompi/abi.h"

#include <unistd.h>

namespace ucxze::test
{
namespace
{

TEST_TAGS(mpi_threads, exchange_and_reduce_at_once, "interposer threads");
TEST(mpi_threads, exchange_and_reduce_at_once)
{
    int provided = 0;
    MPI_Query_thread(&provided);
    if (provided != MPI_THREAD_MULTIPLE) {
        GTEST_SKIP() << "needs TEST_MPI_THREADS=y";
    }
    constexpr int threads = 3, rounds = 15, rows = 600;
    std::array<MPI_Comm, threads> comms{};
    for (MPI_Comm& comm : comms) {
        MPI_Comm_dup(world, &comm);
    }
    in_threads(threads, [&](int thread) {
        for (int round = 0; round < rounds; ++round) {
            const auto seed_of = [&](int of_rank) {
                return (thread * rounds + round) * 100 + of_rank;
            };
            app_buffer sent(own(ze_device), size_t{8} * rows);
            const app_buffer received(own(ze_device), sent.size());
            const app_buffer reduced(own(ze_device), sent.size());
            sent.fill(seed_of(rank));
            MPI_Datatype halves = MPI_DATATYPE_NULL;
            MPI_Type_vector(rows, 4, 8, MPI_BYTE, &halves);
            MPI_Type_commit(&halves);
            MPI_Request requests[3];
            MPI_Irecv(received.data(), 1, halves, previous_rank(), 0, comms[thread], &requests[0]);
            MPI_Isend(sent.data(), 1, halves, next_rank(), 0, comms[thread], &requests[1]);
            MPI_Iallreduce(sent.data(), reduced.data(), count_of(sent), MPI_BYTE, MPI_BXOR,
                           comms[thread], &requests[2]);
            MPI_Waitall(3, requests, MPI_STATUSES_IGNORE);
            MPI_Type_free(&halves);

            byte_vector halved = pattern(received.seed(), sent.size());
            byte_vector combined(sent.size());
            for (int other = 0; other < ranks; ++other) {
                const byte_vector theirs = pattern(seed_of(other), sent.size());
                for (size_t at = 0; at < theirs.size(); ++at) {
                    combined[at] ^= theirs[at];
                    halved[at] = other == previous_rank() && at % 8 < 4 ? theirs[at] : halved[at];
                }
            }
            EXPECT_HOLDS(received, halved);
            EXPECT_HOLDS(reduced, combined);
        }
    });
    for (MPI_Comm& comm : comms) {
        MPI_Comm_free(&comm);
    }
}

/// Too large to fill: only a mark at each of these offsets is written and checked.
TEST_TAGS(mpi_huge, a_message_and_a_reduction_beyond_two_gibibytes, "interposer large");
TEST(mpi_huge, a_message_and_a_reduction_beyond_two_gibibytes)
{
    constexpr size_t bytes = (size_t{2} << 30) + mib;
    constexpr int count = bytes / sizeof(uint64_t);
    constexpr std::array marks{size_t{0}, size_t{1} << 30, size_t{2} << 30,
                               bytes - sizeof(uint64_t)};
    MPI_Comm pair = MPI_COMM_NULL;
    MPI_Comm_split(world, rank < 2 ? 0 : MPI_UNDEFINED, rank, &pair);
    if (rank < 2) {
        const allocation memory = allocate({ze_device, 0}, bytes);
        auto* const buffer = static_cast<uint8_t*>(memory.get());
        const auto mark = [&](uint64_t step) {
            for (const size_t at : marks) {
                const uint64_t value = at + step;
                write_device(0, buffer + at, &value, sizeof value);
            }
        };
        const auto expect_marks = [&](uint64_t step) {
            for (const size_t at : marks) {
                uint64_t value = 0;
                read_device(0, &value, buffer + at, sizeof value);
                EXPECT_EQ(value, at + step);
            }
        };
        mark(1 + rank);
        MPI_Bcast(buffer, count, MPI_UINT64_T, 0, pair);
        expect_marks(1);
        mark(5 + rank);
        MPI_Reduce(rank == 0 ? MPI_IN_PLACE : buffer, buffer, count, MPI_UINT64_T, MPI_MAX, 0,
                   pair);
        expect_marks(6);
        MPI_Comm_free(&pair);
        take_messages("is overdue"); // the simulator copies with the CPU, into fresh pages
    }
    // Two cores serve all ranks, so an idle one sleeps.
    MPI_Request all_done = MPI_REQUEST_NULL;
    MPI_Ibarrier(world, &all_done);
    for (int flag = 0; flag == 0; usleep(1000)) {
        MPI_Test(&all_done, &flag, MPI_STATUS_IGNORE);
    }
}

class failed_copies : public testing::Test
{
protected:
    void SetUp() override
    {
        SKIP_UNLESS_SIMULATED();
        MPI_Comm_dup(MPI_COMM_SELF, &self);
        MPI_Comm_set_errhandler(self, MPI_ERRORS_RETURN);
        MPI_Comm_set_errhandler(world, MPI_ERRORS_RETURN);
    }
    void TearDown() override
    {
        MPI_Comm_set_errhandler(world, MPI_ERRORS_ARE_FATAL);
        if (self != MPI_COMM_NULL) {
            MPI_Comm_free(&self);
        }
    }

    /// The call fails while every copy does, and then works.
    static void expect_error(const std::function<int()>& call)
    {
        for (const char* function :
             {"zeCommandListAppendMemoryCopy", "zeCommandListAppendMemoryCopyRegion"}) {
            simulator()->fail(function, 1, ZE_RESULT_ERROR_UNKNOWN, UINT64_MAX);
        }
        EXPECT_NE(call(), MPI_SUCCESS);
        simulator()->reset();
        take_complaints();
        EXPECT_EQ(call(), MPI_SUCCESS);
        take_complaints(); // of engines that are avoided for a while
    }

    MPI_Comm self = MPI_COMM_NULL;
};

SUITE_TAGS(failed_copies, "interposer faults");

TEST_F(failed_copies, reach_the_caller_as_errors)
{
    scene stage(placing::device);
    uint8_t* const device = stage.buffer(mib);
    byte_vector host(mib);
    MPI_Datatype column = stage.type(MPI_Type_vector, 8, 1, 4, MPI_INT);
    const auto exchange = [&](const void* sent, int count, void* received, elements in) {
        return MPI_Sendrecv(sent, count, MPI_INT, 0, 0, received, in.count, in.type, 0, 0, self,
                            MPI_STATUS_IGNORE);
    };
    expect_error([&] {
        return MPI_Sendrecv(device, 8, MPI_INT, next_rank(), 0, host.data(), 8, MPI_INT,
                            previous_rank(), 0, world, MPI_STATUS_IGNORE);
    });
    expect_error([&] { return exchange(host.data(), 8, device, {8, MPI_INT}); });
    expect_error([&] { return exchange(host.data(), 8, device, {1, column}); });
    expect_error([&] { return MPI_Allreduce(device, host.data(), 8, MPI_INT, MPI_SUM, self); });
    expect_error([&] { return MPI_Allreduce(host.data(), device, 8, MPI_INT, MPI_SUM, self); });
    expect_error(
        [&] { return MPI_Alltoall(host.data(), mib, MPI_BYTE, device, mib, MPI_BYTE, self); });
    expect_error([&] {
        int position = 0;
        return MPI_Pack(host.data(), 8, MPI_INT, device, 64, &position, self);
    });
    expect_error([&] {
        MPI_Request request = MPI_REQUEST_NULL;
        MPI_Irecv(device, 1, column, 0, 0, self, &request);
        MPI_Send(host.data(), 8, MPI_INT, 0, 0, self);
        return MPI_Wait(&request, MPI_STATUS_IGNORE);
    });
}

TEST_F(failed_copies, so_does_a_buffer_that_overruns_its_allocation)
{
    const bare_buffer small(0, 4096);
    byte_vector host(mib);
    EXPECT_NE(MPI_Allreduce(small.data(), host.data(), mib, MPI_BYTE, MPI_BOR, self), MPI_SUCCESS);
    EXPECT_EQ(take_messages("in MPI_Allreduce, 1048576 bytes at").size(), 1U);
}

#if MPI_VERSION * 10 + MPI_SUBVERSION >= 41
TEST(accelerator, mpi_lists_level_zero_among_its_kinds_of_memory)
{
    MPI_Info wanted = MPI_INFO_NULL, granted = MPI_INFO_NULL;
    MPI_Session session = MPI_SESSION_NULL;
    MPI_Info_create(&wanted);
    MPI_Info_set(wanted, "mpi_memory_alloc_kinds", "level_zero:device");
    MPI_Session_init(wanted, MPI_ERRORS_ARE_FATAL, &session);
    MPI_Session_get_info(session, &granted);
    char kinds[MPI_MAX_INFO_VAL] = "";
    int size = sizeof kinds, is_set = 0;
    MPI_Info_get_string(granted, "mpi_memory_alloc_kinds", &size, kinds, &is_set);
    EXPECT_NE(std::string(kinds).find("level_zero:device"), std::string::npos) << kinds;
    MPI_Info_free(&wanted);
    MPI_Info_free(&granted);
    MPI_Session_finalize(&session);
}
#endif

// Only transports that no package here builds use these functions.
TEST_TAGS(accelerator, a_stream_copies_in_the_background_and_in_order, "faults");
TEST(accelerator, a_stream_copies_in_the_background_and_in_order)
{
    SKIP_UNLESS_SIMULATED();
    void** const table = static_cast<void**>(dlsym(RTLD_DEFAULT, "opal_accelerator"));
    const auto call = [&](size_t slot_in_5, size_t slot_in_6, auto... arguments) {
        return reinterpret_cast<int (*)(int, decltype(arguments)...)>(
            table[OMPI_MAJOR_VERSION == 5 ? slot_in_5 : slot_in_6])(0, arguments...);
    };
    ompi::object* stream = nullptr;
    ompi::object* event = nullptr;
    ASSERT_EQ(call(1, 1, &stream), 0);
    ASSERT_EQ(call(2, 3, &event, false), 0);
    const app_buffer from(ze_host, mib), between(ze_device, mib), to(ze_host, mib);
    held_copies held(1);
    EXPECT_EQ(call(5, 7, 0, between.data(), from.data(), size_t{mib}, stream, 0), 0);
    EXPECT_EQ(call(5, 7, 0, to.data(), between.data(), size_t{mib}, stream, 0), 0);
    EXPECT_EQ(call(3, 4, event, stream), 0);
    EXPECT_EQ(call(4, 5, event), ompi::resource_busy);
    held.release();
    wait_until("the event", [&] { return call(4, 5, event) == 0; });
    EXPECT_HOLDS(to, from);
    for (ompi::object* each : {stream, event}) {
        each->type->destruct(each);
        std::free(each);
    }
}

} // namespace
} // namespace ucxze::test
