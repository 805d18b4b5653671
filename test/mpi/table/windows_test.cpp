// One-sided calls, with each kind of synchronisation.
#include "test/mpi/table/scene.h"

#include <cstring>

namespace ucxze::test
{
namespace
{

enum class epoch { fence, groups, lock, lock_all, flush, flush_local };

std::ostream& operator<<(std::ostream& stream, epoch kind)
{
    return stream << std::array{"fence", "groups", "lock", "lock_all", "flush", "flush_local"}.at(
               size_t(kind));
}

class window
{
public:
    window(void* memory, MPI_Aint bytes)
    {
        MPI_Win_create(memory, bytes, 1, MPI_INFO_NULL, world, &handle_);
    }
    window(const window&) = delete;
    ~window() { MPI_Win_free(&handle_); }

    operator MPI_Win() const { return handle_; }

    /// Each rank accesses the next. `on_local_end` follows the call that completes the origin's
    /// part.
    void within(epoch kind, const std::function<void()>& access,
                const std::function<void()>& on_local_end) const
    {
        const int target = next_rank();
        MPI_Barrier(world);
        if (kind == epoch::fence) {
            MPI_Win_fence(0, handle_);
            access();
            MPI_Win_fence(MPI_MODE_NOSUCCEED, handle_);
        } else if (kind == epoch::groups) {
            with_group_of(previous_rank(), MPI_Win_post);
            with_group_of(target, MPI_Win_start);
            access();
            MPI_Win_complete(handle_);
            MPI_Win_wait(handle_);
        } else if (kind == epoch::lock) {
            MPI_Win_lock(MPI_LOCK_EXCLUSIVE, target, 0, handle_);
            access();
            MPI_Win_unlock(target, handle_);
        } else {
            MPI_Win_lock_all(0, handle_);
            access();
            if (kind != epoch::lock_all) {
                (kind == epoch::flush ? MPI_Win_flush : MPI_Win_flush_local)(target, handle_);
                on_local_end();
            }
            MPI_Win_unlock_all(handle_);
        }
        MPI_Barrier(world);
    }

private:
    void with_group_of(int member, decltype(&MPI_Win_post) call) const
    {
        MPI_Group all = MPI_GROUP_NULL, one = MPI_GROUP_NULL;
        MPI_Comm_group(world, &all);
        MPI_Group_incl(all, 1, &member, &one);
        call(one, 0, handle_);
        MPI_Group_free(&one);
        MPI_Group_free(&all);
    }

    MPI_Win handle_ = MPI_WIN_NULL;
};

constexpr MPI_Aint slot = 70000;

SUITE_OVER(windows, std::vector({epoch::fence, epoch::groups, epoch::lock, epoch::lock_all,
                                 epoch::flush, epoch::flush_local}));
SUITE_TAGS(windows, "interposer windows network");

TEST_P(windows, put_get_and_accumulate)
{
    for_each_shape([](scene& stage, elements some) {
        const int count = some.count, target = next_rank();
        MPI_Datatype type = some.type;
        const uint8_t* const sent = stage.buffer(count, type);
        uint8_t* const got = stage.buffer(count, type);
        uint8_t* const fetched = stage.buffer(count, type);
        uint8_t* const peeked = stage.buffer(count, type);
        uint8_t* const copy = stage.buffer(count, type);
        const window exposed(stage.buffer(6 * slot), 6 * slot);
        exposed.within(
            GetParam(),
            [&] {
                MPI_Put(sent, count, type, target, 0, count, type, exposed);
                MPI_Get(got, count, type, target, slot, count, type, exposed);
                MPI_Accumulate(sent, count, type, target, 2 * slot, count, type, MPI_SUM, exposed);
                MPI_Accumulate(sent, count, type, target, 3 * slot, count, type, MPI_REPLACE,
                               exposed);
                MPI_Get_accumulate(sent, count, type, fetched, count, type, target, 4 * slot, count,
                                   type, MPI_BXOR, exposed);
                MPI_Get_accumulate(nullptr, 0, MPI_INT, peeked, count, type, target, 5 * slot,
                                   count, type, MPI_NO_OP, exposed);
                MPI_Get(got, count, type, MPI_PROC_NULL, 0, count, type, exposed);
            },
            [&] {
                MPI_Sendrecv(fetched, count, type, 0, 0, copy, count, type, 0, 0, MPI_COMM_SELF,
                             MPI_STATUS_IGNORE);
            });
    });
}

TEST_P(windows, atomics_with_operands_in_any_memory)
{
    const std::array<MPI_Datatype, 4> types{MPI_INT, MPI_UINT64_T, MPI_SHORT, MPI_UINT8_T};
    expect_as_on_host([&](scene& stage) {
        const int target = next_rank();
        const byte_vector first = pattern(1, 256);
        const uint8_t* const operand = stage.buffer(8);
        const uint8_t* const equal = stage.buffer(first);
        uint8_t* const results = stage.buffer(first.size());
        const window exposed(stage.buffer(first), MPI_Aint(first.size()));
        exposed.within(
            GetParam(),
            [&] {
                MPI_Aint at = 0;
                for (MPI_Datatype type : types) {
                    for (MPI_Op op : {MPI_SUM, MPI_REPLACE, MPI_NO_OP, MPI_BOR, MPI_MAX}) {
                        MPI_Fetch_and_op(operand, results + at, type, target, at, op, exposed);
                        at += 8;
                    }
                    for (const uint8_t* compared : {equal + at, operand}) {
                        MPI_Compare_and_swap(operand, compared, results + at, type, target, at,
                                             exposed);
                        at += 8;
                    }
                }
            },
            [] {});
    });
}

SUITE_TAGS(window_calls, "windows network");

TEST_TAGS(window_calls, those_with_requests_deliver_at_the_wait, "interposer");
TEST(window_calls, those_with_requests_deliver_at_the_wait)
{
    for_each_shape([](scene& stage, elements some) {
        const int count = some.count, target = next_rank();
        MPI_Datatype type = some.type;
        const uint8_t* const sent = stage.buffer(count, type);
        uint8_t* const got = stage.buffer(count, type);
        uint8_t* const fetched = stage.buffer(count, type);
        const window exposed(stage.buffer(4 * slot), 4 * slot);
        exposed.within(
            epoch::lock_all,
            [&] {
                MPI_Request requests[4];
                MPI_Rput(sent, count, type, target, 0, count, type, exposed, &requests[0]);
                MPI_Rget(got, count, type, target, slot, count, type, exposed, &requests[1]);
                MPI_Raccumulate(sent, count, type, target, 2 * slot, count, type, MPI_MIN, exposed,
                                &requests[2]);
                MPI_Rget_accumulate(sent, count, type, fetched, count, type, target, 3 * slot,
                                    count, type, MPI_SUM, exposed, &requests[3]);
                MPI_Waitall(4, requests, MPI_STATUSES_IGNORE);
                // The end of the epoch must not deliver them again.
                MPI_Sendrecv(fetched, count, type, 0, 0, got, count, type, 0, 0, MPI_COMM_SELF,
                             MPI_STATUS_IGNORE);
            },
            [] {});
    });
}

TEST(window_calls, pairs_accumulate)
{
    expect_as_on_host([](scene& stage) {
        constexpr int count = 1; // Open MPI 5.0 overruns its heap with more, on any memory
        const uint8_t* const sent = stage.buffer(count, MPI_LONG_INT);
        const window exposed(stage.buffer(count, MPI_LONG_INT), MPI_Aint{16} * count);
        exposed.within(
            epoch::fence,
            [&] {
                MPI_Accumulate(sent, count, MPI_LONG_INT, next_rank(), 0, count, MPI_LONG_INT,
                               MPI_MAXLOC, exposed);
            },
            [] {});
    });
}

TEST(window_calls, all_ranks_count_on_one_word_and_no_step_is_lost)
{
    constexpr int64_t steps = 150;
    for (const memory_kind kind : {ze_device, ze_managed}) {
        app_buffer counter(own(kind), sizeof(int64_t));
        counter.write(byte_vector(counter.size()));
        int64_t sum_of_fetched = 0;
        const window exposed(counter.data(), sizeof(int64_t));
        exposed.within(
            epoch::lock_all,
            [&] {
                for (int64_t step = 0, one = 1, old = 0; step < steps;
                     ++step, sum_of_fetched += old) {
                    MPI_Fetch_and_op(&one, &old, MPI_INT64_T, 0, 0, MPI_SUM, exposed);
                    MPI_Win_flush(0, exposed);
                }
            },
            [] {});
        MPI_Allreduce(MPI_IN_PLACE, &sum_of_fetched, 1, MPI_INT64_T, MPI_SUM, world);
        const int64_t all = steps * ranks;
        EXPECT_EQ(sum_of_fetched, all * (all - 1) / 2);
        byte_vector expected(counter.size());
        std::memcpy(expected.data(), &all, rank == 0 ? sizeof all : 0);
        EXPECT_HOLDS(counter, expected);
    }
}

// With threads, each window has a worker of its own, and only the first serves peers.
TEST(window_calls, ranks_that_count_on_each_other_in_a_second_window_all_finish)
{
    constexpr int64_t steps = 300, one = 1;
    app_buffer counter(own(ze_device), sizeof one);
    counter.write(byte_vector(sizeof one));
    const window first(counter.data(), sizeof one), second(counter.data(), sizeof one);
    int64_t old = 0;
    for (const window* exposed : {&first, &second}) {
        exposed->within(
            epoch::lock_all,
            [&] {
                for (int64_t step = 0; step < steps; ++step) {
                    MPI_Fetch_and_op(&one, &old, MPI_INT64_T, next_rank(), 0, MPI_SUM, *exposed);
                }
            },
            [] {});
    }
    EXPECT_EQ(old, 2 * steps - 1);
}

TEST(window_calls, memory_may_be_attached_or_come_from_mpi)
{
    expect_as_on_host([](scene& stage) {
        constexpr int size = 30000;
        const uint8_t* const sent = stage.buffer(size);
        uint8_t* const attached = stage.buffer(size);
        uint8_t* const got = stage.buffer(size);
        MPI_Win dynamic = MPI_WIN_NULL, shared = MPI_WIN_NULL;
        void* of_mpi = nullptr;
        MPI_Win_create_dynamic(MPI_INFO_NULL, world, &dynamic);
        MPI_Win_allocate_shared(size, 1, MPI_INFO_NULL, world, static_cast<void*>(&of_mpi),
                                &shared);
        MPI_Win_attach(dynamic, attached, size);
        MPI_Aint address = 0;
        MPI_Get_address(attached, &address);
        MPI_Sendrecv_replace(&address, 1, MPI_AINT, previous_rank(), 0, next_rank(), 0, world,
                             MPI_STATUS_IGNORE);
        for (const auto& [each, at] : {std::pair(dynamic, address), {shared, 0}}) {
            MPI_Win_fence(0, each);
            MPI_Put(sent, size, MPI_BYTE, next_rank(), at, size, MPI_BYTE, each);
            MPI_Win_fence(0, each);
        }
        MPI_Get(got, size, MPI_BYTE, next_rank(), 0, size, MPI_BYTE, shared);
        MPI_Win_fence(0, shared);
        MPI_Win_detach(dynamic, attached);
        MPI_Win_free(&dynamic);
        MPI_Win_free(&shared);
    });
}

} // namespace
} // namespace ucxze::test
