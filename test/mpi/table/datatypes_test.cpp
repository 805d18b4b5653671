// Derived datatypes in messages and in packing.
#include "test/mpi/table/scene.h"

#include <algorithm>
#include <random>

namespace ucxze::test
{
namespace
{

void exchange(const void* sent, elements out, void* received, elements in)
{
    MPI_Sendrecv(sent, out.count, out.type, next_rank(), 0, received, in.count, in.type,
                 previous_rank(), 0, world, MPI_STATUS_IGNORE);
}

/// A type from any constructor, whose blocks do not overlap, nor those of its next element.
class type_maker
{
public:
    type_maker(scene& stage, uint64_t seed) : stage_(stage), random_(seed) {}

    MPI_Datatype make(int depth)
    {
        const std::array<MPI_Datatype, 6> leaves{MPI_CHAR,      MPI_INT,        MPI_DOUBLE,
                                                 MPI_SHORT_INT, MPI_DOUBLE_INT, MPI_INT};
        if (depth == 0) {
            return leaves.at(draw(leaves.size()));
        }
        MPI_Datatype inner = make(depth - 1);
        MPI_Aint start = 0, extent = 0;
        MPI_Type_get_extent(inner, &start, &extent);
        const int count = 1 + draw(4), length = 1 + draw(3), gap = draw(3);
        std::vector<int> lengths, offsets;
        for (int index = 0; index < count; ++index) {
            lengths.push_back(index == 0 ? length : draw(length + 1));
            offsets.push_back((index - 1) * (length + gap) + draw(gap + 1));
        }
        if (draw(2) == 0) {
            std::ranges::reverse(offsets);
        }
        std::vector<MPI_Aint> byte_offsets(count);
        std::ranges::transform(offsets, byte_offsets.begin(),
                               [&](int offset) { return offset * extent; });
        const int stride = (length + gap) * (draw(4) == 0 ? -1 : 1);
        switch (draw(12)) {
        case 0:
            return stage_.type(MPI_Type_contiguous, count, inner);
        case 1:
            return stage_.type(MPI_Type_vector, count, length, stride, inner);
        case 2:
            return stage_.type(MPI_Type_create_hvector, count, length, stride * extent, inner);
        case 3:
            return stage_.type(MPI_Type_indexed, count, lengths.data(), offsets.data(), inner);
        case 4:
            return stage_.type(MPI_Type_create_hindexed, count, lengths.data(), byte_offsets.data(),
                               inner);
        case 5:
            return stage_.type(MPI_Type_create_indexed_block, count, length, offsets.data(), inner);
        case 6:
            return stage_.type(MPI_Type_create_hindexed_block, count, length, byte_offsets.data(),
                               inner);
        case 7:
            return stage_.type(MPI_Type_create_resized, inner, start, extent + MPI_Aint{8} * gap);
        case 8:
            return stage_.type(MPI_Type_dup, inner);
        case 9:
            return structure(inner, start + length * extent, length);
        case 10:
            return subarray(inner);
        default:
            return darray(inner);
        }
    }

private:
    int draw(size_t bound) { return int(random_() % bound); }
    int order() { return draw(2) == 0 ? MPI_ORDER_C : MPI_ORDER_FORTRAN; }

    MPI_Datatype structure(MPI_Datatype first, MPI_Aint end_of_first, int length)
    {
        const std::array lengths{length, 1 + draw(3)};
        const std::array<MPI_Aint, 2> offsets{0, end_of_first + draw(9)};
        const std::array<MPI_Datatype, 2> types{first, MPI_SHORT};
        MPI_Aint start = 0, extent = 0;
        MPI_Type_get_extent(first, &start, &extent);
        return stage_.type(
            MPI_Type_create_resized,
            stage_.type(MPI_Type_create_struct, 2, lengths.data(), offsets.data(), types.data()),
            start, offsets[1] + 8 - start);
    }

    /// The constructors of arrays start each element at its lower bound.
    MPI_Datatype from_zero(MPI_Datatype inner)
    {
        MPI_Aint start = 0, extent = 0;
        MPI_Type_get_extent(inner, &start, &extent);
        const MPI_Aint shift = -start;
        return stage_.type(MPI_Type_create_hindexed_block, 1, 1, &shift, inner);
    }

    MPI_Datatype subarray(MPI_Datatype inner)
    {
        std::array<int, 3> sizes{}, parts{}, starts{};
        for (size_t index = 0; index < sizes.size(); ++index) {
            parts[index] = 1 + draw(3);
            starts[index] = draw(2);
            sizes[index] = parts[index] + starts[index] + draw(2);
        }
        return stage_.type(MPI_Type_create_subarray, 1 + draw(3), sizes.data(), parts.data(),
                           starts.data(), order(), from_zero(inner));
    }

    MPI_Datatype darray(MPI_Datatype inner)
    {
        std::array<int, 2> sizes{}, ways{}, blocks{}, grid{};
        for (size_t index = 0; index < sizes.size(); ++index) {
            ways[index] =
                std::array{MPI_DISTRIBUTE_BLOCK, MPI_DISTRIBUTE_CYCLIC, MPI_DISTRIBUTE_NONE}.at(
                    draw(3));
            grid[index] = ways[index] == MPI_DISTRIBUTE_NONE ? 1 : 2;
            sizes[index] = 5 + draw(5);
            blocks[index] =
                ways[index] == MPI_DISTRIBUTE_CYCLIC && draw(2) == 0 ? 2 : MPI_DISTRIBUTE_DFLT_DARG;
        }
        const int size = grid[0] * grid[1];
        return stage_.type(MPI_Type_create_darray, size, draw(size), 2, sizes.data(), ways.data(),
                           blocks.data(), grid.data(), order(), from_zero(inner));
    }

    scene& stage_;
    std::mt19937_64 random_;
};

TEST_TAGS(datatypes, random_ones_are_read_and_written_as_mpi_would, "interposer");
TEST(datatypes, random_ones_are_read_and_written_as_mpi_would)
{
    const uint64_t first = number_from("TEST_FIRST_SEED", 0);
    for (uint64_t seed = first; seed < first + number_from("TEST_SEEDS", 120); ++seed) {
        TRACE("seed " << seed);
        expect_as_on_host([seed](scene& stage) {
            const elements some{1 + int(seed % 5), type_maker(stage, seed).make(1 + int(seed % 3))};
            int size = 0;
            MPI_Pack_size(some.count, some.type, world, &size);
            const uint8_t* const sent = stage.buffer(some.count, some.type);
            exchange(sent, some, stage.buffer(size), {size, MPI_PACKED});
            uint8_t* const packed = stage.buffer(size);
            int position = 0;
            MPI_Unpack(packed, size, &position, stage.buffer(some.count, some.type), some.count,
                       some.type, world);
            exchange(sent, some, stage.buffer(some.count, some.type), some);
        });
    }
}

TEST(datatypes, interleaved_halos_of_one_grid_do_not_disturb_each_other)
{
    for (const auto& [rows, columns] : {std::pair(5, 4), {300, 70}, {3, 40000}}) {
        expect_as_on_host([rows = rows, columns = columns](scene& stage) {
            auto* const grid =
                reinterpret_cast<double*>(stage.buffer(sizeof(double) * rows * columns));
            MPI_Datatype column = stage.type(MPI_Type_vector, rows, 1, columns, MPI_DOUBLE);
            MPI_Request requests[4];
            MPI_Irecv(grid, 1, column, previous_rank(), 0, world, &requests[0]);
            MPI_Irecv(grid + columns - 1, 1, column, next_rank(), 1, world, &requests[1]);
            MPI_Isend(grid + columns - 2, 1, column, next_rank(), 0, world, &requests[2]);
            MPI_Isend(grid + 1, 1, column, previous_rank(), 1, world, &requests[3]);
            MPI_Waitall(4, requests, MPI_STATUSES_IGNORE);
        });
    }
}

TEST_TAGS(datatypes, a_column_is_one_copy_each_way, "interposer");
TEST(datatypes, a_column_is_one_copy_each_way)
{
    if (is_old_driver()) {
        GTEST_SKIP() << "needs a driver from 2023 or later";
    }
    constexpr int rows = 4096;
    scene stage(placing::device);
    uint8_t* const grid = stage.buffer(size_t{64} * rows);
    const elements column{1, stage.type(MPI_Type_vector, rows, 1, 8, MPI_DOUBLE)};
    const traffic copies(transport_id::ze_copy);
    exchange(grid, column, grid + 8, column);
    EXPECT_EQ(copies.ops(), 2U);
}

TEST_TAGS(datatypes, megabytes_with_gaps, "interposer exhaustive");
TEST(datatypes, megabytes_with_gaps)
{
    for (const int width : {100, 70000}) {
        expect_as_on_host([width](scene& stage) {
            const elements some{
                1, stage.type(MPI_Type_vector, 3000000 / width, width, width + 3, MPI_BYTE)};
            const uint8_t* const sent = stage.buffer(1, some.type);
            exchange(sent, some, stage.buffer(1, some.type), some);
        });
    }
}

/// Its members lie in buffers of their own.
MPI_Datatype from_bottom(scene& stage)
{
    const std::array lengths{5, 3000, 5};
    const std::array<MPI_Datatype, 3> types{MPI_INT, MPI_INT, MPI_INT};
    std::array<MPI_Aint, 3> addresses{};
    for (size_t index = 0; index < types.size(); ++index) {
        MPI_Get_address(stage.buffer(lengths[index], types[index]), &addresses[index]);
    }
    return stage.type(MPI_Type_create_struct, 3, lengths.data(), addresses.data(), types.data());
}

TEST_TAGS(datatypes, addresses_from_the_bottom_may_lie_in_several_kinds_of_memory, "interposer");
TEST(datatypes, addresses_from_the_bottom_may_lie_in_several_kinds_of_memory)
{
    expect_as_on_host([](scene& stage) {
        const elements sent{1, from_bottom(stage)};
        exchange(MPI_BOTTOM, sent, MPI_BOTTOM, {1, from_bottom(stage)});
        MPI_Bcast(MPI_BOTTOM, 1, sent.type, 0, world);
        MPI_Allgather(MPI_BOTTOM, 1, from_bottom(stage),
                      stage.buffer(size_t{3010} * ranks, MPI_INT), 3010, MPI_INT, world);
    });
}

TEST(datatypes, one_that_is_freed_early_serves_its_request_and_is_then_forgotten)
{
    for (const int stride : {2, 3, 4}) {
        expect_as_on_host([stride](scene& stage) {
            MPI_Datatype type = MPI_DATATYPE_NULL;
            MPI_Type_vector(9, 1, stride, MPI_INT, &type);
            MPI_Type_commit(&type);
            MPI_Request requests[2];
            MPI_Irecv(stage.buffer(1, type), 1, type, previous_rank(), 0, world, &requests[0]);
            MPI_Isend(stage.buffer(1, type), 1, type, next_rank(), 0, world, &requests[1]);
            MPI_Type_free(&type);
            MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
        });
    }
}

SUITE_TAGS(packing, "interposer");

TEST(packing, appends_at_a_position)
{
    for_each_shape([](scene& stage, elements some) {
        constexpr int size = 200000;
        uint8_t* const packed = stage.buffer(size);
        int position = 3;
        for (int piece = 0; piece < 2; ++piece) {
            MPI_Pack(stage.buffer(some.count, some.type), some.count, some.type, packed, size,
                     &position, world);
            stage.note(position);
        }
        position = 7;
        MPI_Unpack(packed, size, &position, stage.buffer(some.count, some.type), some.count,
                   some.type, world);
        stage.note(position);
    });
}

TEST(packing, into_the_external_representation)
{
    for_each_shape([](scene& stage, elements some) {
        constexpr MPI_Aint size = 70000;
        uint8_t* const packed = stage.buffer(size);
        MPI_Aint position = 4;
        MPI_Pack_external("external32", stage.buffer(some.count, some.type), some.count, some.type,
                          packed, size, &position);
        stage.note(position);
        position = 8;
        MPI_Unpack_external("external32", packed, size, &position,
                            stage.buffer(some.count, some.type), some.count, some.type);
        stage.note(position);
    });
}

#if MPI_VERSION >= 4
TEST_TAGS(datatypes, calls_and_constructors_with_large_counts, "interposer");
TEST(datatypes, calls_and_constructors_with_large_counts)
{
    expect_as_on_host([](scene& stage) {
        const std::array<MPI_Count, 2> sizes{6, 5}, parts{3, 2}, starts{1, 2};
        MPI_Datatype part = stage.type(MPI_Type_create_subarray_c, 2, sizes.data(), parts.data(),
                                       starts.data(), MPI_ORDER_C, MPI_INT);
        MPI_Datatype type = stage.type(MPI_Type_vector_c, 2, 1, 2, part);
        const uint8_t* const sent = stage.buffer(ranks, type);
        MPI_Sendrecv_c(sent, 1, type, next_rank(), 0, stage.buffer(1, type), 1, type,
                       previous_rank(), 0, world, MPI_STATUS_IGNORE);
        MPI_Alltoall_c(sent, 1, type, stage.buffer(ranks, type), 1, type, world);
        MPI_Allreduce_c(sent, stage.buffer(9, MPI_INT), 9, MPI_INT, MPI_SUM, world);
    });
}
#endif

} // namespace
} // namespace ucxze::test
