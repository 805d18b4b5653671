// Every collective, in each form, in place and not, within a group and between two.
#include "test/mpi/table/scene.h"

#include <span>

namespace ucxze::test
{
namespace
{

enum class form { blocking, immediate, persistent };

std::ostream& operator<<(std::ostream& stream, form how)
{
    return stream << std::array{"blocking", "immediate", "persistent"}.at(size_t(how));
}

/// One play of a collective.
struct call {
    scene& stage;
    form how;
    elements some;
    MPI_Comm comm;
    bool is_in_place;
    int peers;   ///< blocks in a buffer
    int root;    ///< as this rank names it
    int own = 0; ///< this rank in its group

    template <class Blocking, class Immediate, class Persistent, class... Arguments>
    void run(Blocking blocking, Immediate immediate, Persistent persistent,
             Arguments... arguments) const
    {
        MPI_Request request = MPI_REQUEST_NULL;
        if (how == form::blocking) {
            blocking(arguments..., comm);
        } else if (how == form::immediate) {
            immediate(arguments..., comm, &request);
            MPI_Wait(&request, MPI_STATUS_IGNORE);
        } else {
            persistent(arguments..., comm, MPI_INFO_NULL, &request);
            stage.refill();
            MPI_Start(&request);
            MPI_Wait(&request, MPI_STATUS_IGNORE);
            MPI_Request_free(&request);
        }
    }

    void* one() const { return stage.buffer(some.count, some.type); }
    /// With room for the gaps of offsets().
    void* all() const { return stage.buffer(size_t(some.count + 1) * peers, some.type); }
    void* unless_in_place(void* buffer) const { return is_in_place ? MPI_IN_PLACE : buffer; }
    void* unless_in_place_at_root(void* buffer) const
    {
        return own == root ? unless_in_place(buffer) : buffer;
    }

    /// In place, MPI may leave anything in the input that lies beyond this rank's result.
    void overwrite_undefined(void* result, int defined) const
    {
        MPI_Aint start = 0, extent = 0;
        MPI_Type_get_extent(some.type, &start, &extent);
        const int rest = is_in_place ? some.count * peers - defined : 0;
        MPI_Sendrecv(all(), rest, some.type, 0, 0, static_cast<uint8_t*>(result) + defined * extent,
                     rest, some.type, 0, 0, MPI_COMM_SELF, MPI_STATUS_IGNORE);
    }

    /// Differs between pairs of ranks, and is the same from both sides. In place it is
    /// never zero, or Open MPI's non-blocking all-to-all would receive into what it still sends.
    int count_between(int first, int second) const
    {
        return std::max(some.count * ((first + second) % 3) / 2,
                        is_in_place ? std::min(some.count, 1) : 0);
    }
    std::vector<int> counts(int with) const
    {
        std::vector<int> made(peers + 1);
        for (int peer = 0; peer < peers; ++peer) {
            made[peer] = count_between(peer, with);
        }
        return made;
    }
    /// In reverse order, with gaps.
    template <class Offset = int>
    std::vector<Offset> offsets(bool in_bytes = false) const
    {
        MPI_Aint start = 0, extent = 1;
        if (in_bytes) {
            MPI_Type_get_extent(some.type, &start, &extent);
        }
        std::vector<Offset> made(peers + 1);
        for (int peer = 0; peer < peers; ++peer) {
            made[peer] = Offset(extent * (peers - 1 - peer) * (some.count + 1));
        }
        return made;
    }
};

#define RUN(name, immediate, ...) c.run(MPI_##name, MPI_##immediate, MPI_##name##_init, __VA_ARGS__)

using collective = std::pair<const char*, void (*)(const call&)>;

// A function's arguments are evaluated in an order that one program keeps for all plays.
const std::vector<collective> movers{
    {"bcast",
     [](const call& c) { RUN(Bcast, Ibcast, c.one(), c.some.count, c.some.type, c.root); }},
    {"gather",
     [](const call& c) {
         RUN(Gather, Igather, c.unless_in_place_at_root(c.one()), c.some.count, c.some.type,
             c.all(), c.some.count, c.some.type, c.root);
     }},
    {"gatherv",
     [](const call& c) {
         RUN(Gatherv, Igatherv, c.unless_in_place_at_root(c.one()), c.count_between(c.own, 2),
             c.some.type, c.all(), c.counts(2).data(), c.offsets().data(), c.some.type, c.root);
     }},
    {"scatter",
     [](const call& c) {
         RUN(Scatter, Iscatter, c.all(), c.some.count, c.some.type,
             c.unless_in_place_at_root(c.one()), c.some.count, c.some.type, c.root);
     }},
    {"scatterv",
     [](const call& c) {
         RUN(Scatterv, Iscatterv, c.all(), c.counts(2).data(), c.offsets().data(), c.some.type,
             c.unless_in_place_at_root(c.one()), c.count_between(c.own, 2), c.some.type, c.root);
     }},
    {"allgather",
     [](const call& c) {
         RUN(Allgather, Iallgather, c.unless_in_place(c.one()), c.some.count, c.some.type, c.all(),
             c.some.count, c.some.type);
     }},
    {"allgatherv",
     [](const call& c) {
         RUN(Allgatherv, Iallgatherv, c.unless_in_place(c.one()), c.count_between(c.own, 2),
             c.some.type, c.all(), c.counts(2).data(), c.offsets().data(), c.some.type);
     }},
    {"alltoall",
     [](const call& c) {
         RUN(Alltoall, Ialltoall, c.unless_in_place(c.all()), c.some.count, c.some.type, c.all(),
             c.some.count, c.some.type);
     }},
    {"alltoallv",
     [](const call& c) {
         const std::vector counts = c.counts(c.own), offsets = c.offsets();
         RUN(Alltoallv, Ialltoallv, c.unless_in_place(c.all()), counts.data(), offsets.data(),
             c.some.type, c.all(), counts.data(), offsets.data(), c.some.type);
     }},
    {"alltoallw", [](const call& c) {
         const std::vector counts = c.counts(c.own), offsets = c.offsets(true);
         const std::vector types(c.peers, c.some.type);
         RUN(Alltoallw, Ialltoallw, c.unless_in_place(c.all()), counts.data(), offsets.data(),
             types.data(), c.all(), counts.data(), offsets.data(), types.data());
     }}};

const std::vector<collective> among_neighbours{
    {"allgather",
     [](const call& c) {
         RUN(Neighbor_allgather, Ineighbor_allgather, c.one(), c.some.count, c.some.type, c.all(),
             c.some.count, c.some.type);
     }},
    {"allgatherv",
     [](const call& c) {
         RUN(Neighbor_allgatherv, Ineighbor_allgatherv, c.one(), c.some.count, c.some.type, c.all(),
             std::vector(c.peers, c.some.count).data(), c.offsets().data(), c.some.type);
     }},
    {"alltoall",
     [](const call& c) {
         RUN(Neighbor_alltoall, Ineighbor_alltoall, c.all(), c.some.count, c.some.type, c.all(),
             c.some.count, c.some.type);
     }},
    {"alltoallv",
     [](const call& c) {
         const std::vector counts(c.peers, c.some.count);
         RUN(Neighbor_alltoallv, Ineighbor_alltoallv, c.all(), counts.data(), c.offsets().data(),
             c.some.type, c.all(), counts.data(), c.offsets().data(), c.some.type);
     }},
    {"alltoallw", [](const call& c) {
         const std::vector counts(c.peers, c.some.count);
         const std::vector offsets = c.offsets<MPI_Aint>(true);
         const std::vector types(c.peers, c.some.type);
         RUN(Neighbor_alltoallw, Ineighbor_alltoallw, c.all(), counts.data(), offsets.data(),
             types.data(), c.all(), counts.data(), offsets.data(), types.data());
     }}};

MPI_Op op = MPI_SUM;

const std::vector<collective> reductions{
    {"reduce",
     [](const call& c) {
         RUN(Reduce, Ireduce, c.unless_in_place_at_root(c.one()), c.one(), c.some.count,
             c.some.type, op, c.root);
     }},
    {"allreduce",
     [](const call& c) {
         RUN(Allreduce, Iallreduce, c.unless_in_place(c.one()), c.one(), c.some.count, c.some.type,
             op);
     }},
    {"scan",
     [](const call& c) {
         RUN(Scan, Iscan, c.unless_in_place(c.one()), c.one(), c.some.count, c.some.type, op);
     }},
    {"exscan",
     [](const call& c) {
         RUN(Exscan, Iexscan, c.unless_in_place(c.one()), c.one(), c.some.count, c.some.type, op);
     }},
    {"reduce_scatter",
     [](const call& c) {
         void* const result = c.all();
         RUN(Reduce_scatter, Ireduce_scatter, c.unless_in_place(c.all()), result,
             c.counts(2).data(), c.some.type, op);
         c.overwrite_undefined(result, c.count_between(c.own, 2));
     }},
    {"reduce_scatter_block", [](const call& c) {
         void* const result = c.all();
         RUN(Reduce_scatter_block, Ireduce_scatter_block, c.unless_in_place(c.all()), result,
             c.some.count, c.some.type, op);
         c.overwrite_undefined(result, c.some.count);
     }}};

struct setting {
    MPI_Comm comm = world;
    int peers = ranks;
    int root = ranks - 1;
    bool may_be_in_place = true;
    bool only_dense = false;
};

void play_all(std::span<const collective> calls, form how, const setting& with)
{
    int own = 0;
    MPI_Comm_rank(with.comm, &own);
    for (const collective& each : calls) {
        for (int in_place = 0; in_place <= int(with.may_be_in_place); ++in_place) {
            TRACE(each.first << (in_place != 0 ? " in place" : ""));
            for_each_shape(
                [&](scene& stage, elements some) {
                    each.second(
                        {stage, how, some, with.comm, in_place != 0, with.peers, with.root, own});
                },
                with.only_dense);
        }
    }
}

SUITE_OVER(collectives, std::vector({form::blocking, form::immediate, form::persistent}));

TEST_P(collectives, that_move_data)
{
    play_all(movers, GetParam(), {});
}

TEST_TAGS(collectives, that_move_enough_to_go_from_device_to_device, "exhaustive");
TEST_P(collectives, that_move_enough_to_go_from_device_to_device)
{
    for (const collective& each : movers) {
        TRACE(each.first);
        const traffic between_devices(transport_id::ze_ipc);
        const bool is_in_place = GetParam() == form::immediate;
        expect_as_on_host([&](scene& stage) {
            each.second({stage, GetParam(), {540001, MPI_INT}, world, is_in_place, ranks, 0, rank});
        });
        uint64_t bytes = between_devices.bytes();
        MPI_Allreduce(MPI_IN_PLACE, &bytes, 1, MPI_UINT64_T, MPI_SUM, world);
        const std::string_view name = each.first;
        EXPECT_TRUE(bytes > 0 || (name != "bcast" && name != "alltoall"));
    }
}

TEST_P(collectives, that_reduce)
{
    play_all(reductions, GetParam(), {.only_dense = true});
}

/// Neither commutative nor blind to the type's gaps.
void combine(void* input, void* inout, int* count, MPI_Datatype* type)
{
    MPI_Aint start = 0, extent = 0;
    MPI_Type_get_extent(*type, &start, &extent);
    const size_t step = extent / sizeof(uint32_t);
    for (size_t index = 0; index < *count * step; ++index) {
        if (step == 1 || index % step % 5 < 2) {
            const uint32_t left = static_cast<const uint32_t*>(input)[index];
            uint32_t& right = static_cast<uint32_t*>(inout)[index];
            right = (left & 0xffff0000) | ((left + right) & 0xffff);
        }
    }
}

TEST_TAGS(collectives, that_reduce_with_a_users_operation, "interposer");
TEST_P(collectives, that_reduce_with_a_users_operation)
{
    MPI_Op_create(combine, 0, &op);
    play_all(reductions, GetParam(), {});
    MPI_Op_free(&op);
    op = MPI_SUM;
}

TEST_TAGS(collectives, of_one_rank, "exhaustive");
TEST_P(collectives, of_one_rank)
{
    play_all(movers, GetParam(), {MPI_COMM_SELF, 1, 0});
    play_all(reductions, GetParam(), {MPI_COMM_SELF, 1, 0, true, true});
}

TEST_TAGS(collectives, between_two_groups, "exhaustive");
TEST_P(collectives, between_two_groups)
{
    const bool is_alone = rank == 0;
    MPI_Comm half = MPI_COMM_NULL, between = MPI_COMM_NULL;
    MPI_Comm_split(world, int(is_alone), rank, &half);
    MPI_Intercomm_create(half, 0, world, int(is_alone), 0, &between);
    const setting with{between, is_alone ? ranks - 1 : 1,
                       is_alone    ? 0
                       : rank == 1 ? MPI_ROOT
                                   : MPI_PROC_NULL,
                       false};
    play_all(movers, GetParam(), with);
    play_all(std::span(reductions).first(2), GetParam(),
             {with.comm, with.peers, with.root, false, true});
    MPI_Comm_free(&between);
    MPI_Comm_free(&half);
}

TEST_P(collectives, among_neighbours)
{
    const int is_periodic = 0;
    const std::array from{previous_rank()};
    const std::array to{next_rank()};
    MPI_Comm line = MPI_COMM_NULL, ring = MPI_COMM_NULL;
    MPI_Cart_create(world, 1, &ranks, &is_periodic, 0, &line);
    MPI_Dist_graph_create_adjacent(world, 1, from.data(), to.data(), 1, to.data(), from.data(),
                                   MPI_INFO_NULL, 0, &ring);
    play_all(among_neighbours, GetParam(), {line, 2, 0, false});
    play_all(among_neighbours, GetParam(), {ring, 1, 0, false});
    MPI_Comm_free(&line);
    MPI_Comm_free(&ring);
}

} // namespace
} // namespace ucxze::test
