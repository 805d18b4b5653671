// Collectives. Each rank decides alone what to stage, so ranks may differ in their memory. One
// wrapper serves a call's blocking, non-blocking and persistent forms.
#include "mpi/interposer/device_collectives.h"
#include "mpi/interposer/intercept.h"
#include "mpi/interposer/kernel_operation.h"
#include "mpi/interposer/peers.h"

#include <numeric>

namespace ucxze::mpi
{
namespace
{

// Small blocks are quicker through the host, in one copy for all peers. Large ones go from device
// to device; sooner in a broadcast, where no rank copies its own.
form to_move(size_t direct_from = 1 << 20)
{
    return {.direct_from = mpi_reaches_gpu_memory() ? direct_from : form::never};
}

template <typename Call, typename Plan, typename... Arguments>
int intercept_collective(MPI_Comm comm, Plan plan, Arguments&... arguments)
{
    const auto among_peers = [&](staging& staged) {
        plan(staged, is_named<Call>("eighbor_") ? peers::neighbours_in(comm) : peers::in(comm));
    };
    return intercept<Call>(mpi_object::comm(comm), {}, among_peers, arguments...);
}

#define UCXZE_IS_CALL(name, wrapper) || std::is_same_v<Call, calls::name>
template <typename Call>
constexpr bool may_stay_on_devices = false UCXZE_VOTING_CALLS(UCXZE_IS_CALL);

// Where each peer's block lies in a buffer.
struct equal_blocks {
    ptrdiff_t count;

    block at(size_t peer, use how) const
    {
        return {static_cast<ptrdiff_t>(peer) * count, count, how};
    }
};

template <typename Count, typename Offset>
struct listed_blocks {
    const Count* counts;
    const Offset* offsets;

    block at(size_t peer, use how) const
    {
        return counts != nullptr && offsets != nullptr ? block{offsets[peer], counts[peer], how}
                                                       : block{};
    }
};
template <typename Count, typename Offset>
listed_blocks(const Count*, const Offset*) -> listed_blocks<Count, Offset>;

// What a call does with each peer's block, and with this rank's own.
struct block_uses {
    const peers& group;
    use others;
    use own = others;

    size_t size() const { return others == use::read ? group.destinations : group.sources; }
    use of(size_t peer) const
    {
        return !group.exists(peer)                    ? use::none
               : static_cast<int>(peer) == group.rank ? own
                                                      : others;
    }
};

template <typename Blocks>
void add_blocks(staging& staged, buffer_argument buffer, MPI_Datatype& type, Blocks blocks,
                block_uses uses)
{
    staged.add(buffer, type,
               {uses.size(), [&](size_t peer) { return blocks.at(peer, uses.of(peer)); }},
               to_move());
}

template <typename Count, typename Offset>
void add_typed_blocks(staging& staged, buffer_argument buffer, const Count* counts,
                      const Offset*& offsets, const MPI_Datatype*& types, block_uses uses)
{
    const listed_blocks blocks{counts, offsets};
    std::vector<ptrdiff_t> packed_offsets;
    if (!staged.add_mixed(
            buffer, types,
            {uses.size(), [&](size_t peer) { return blocks.at(peer, uses.of(peer)); }},
            packed_offsets)) {
        return;
    }
    if (!std::in_range<Offset>(packed_offsets.back())) {
        throw error(UCS_ERR_EXCEEDS_LIMIT,
                    "a buffer in GPU memory has more bytes than its displacements can count");
    }
    offsets = staged.keep(std::vector<Offset>(packed_offsets.begin(), packed_offsets.end()));
}

template <typename Call, typename Count, typename... Rest>
int bcast(void* buffer, Count count, MPI_Datatype type, int root, MPI_Comm comm, Rest... rest)
{
    const auto plan = [&](staging& staged, const peers& group) {
        if (root != MPI_PROC_NULL) {
            staged.add(buffer, count, type, group.is_root(root) ? use::read : use::write,
                       to_move(256 << 10));
        }
    };
    return intercept_collective<Call>(comm, plan, buffer, count, type, root, comm, rest...);
}

// A gather or a scatter: the root has a block for each leaf. `at_root` is what it does with them.
template <typename Blocks>
auto rooted(int root, use at_root, buffer_argument all, MPI_Datatype& all_type, Blocks blocks,
            buffer_argument one, ptrdiff_t count, MPI_Datatype& type)
{
    return [=, &all_type, &type](staging& staged, const peers& group) {
        if (group.is_root(root)) {
            const bool is_in_place = !group.is_inter && one.address == MPI_IN_PLACE;
            add_blocks(staged, all, all_type, blocks,
                       {group, at_root, is_in_place ? use::none : at_root});
        }
        if (group.is_leaf(root)) {
            staged.add(one, count, type, at_root == use::read ? use::write : use::read, to_move());
        }
    };
}

template <typename Call, typename Count, typename... Rest>
int gather(const void* sent, Count sent_count, MPI_Datatype sent_type, void* buffer, Count count,
           MPI_Datatype type, int root, MPI_Comm comm, Rest... rest)
{
    const auto plan =
        rooted(root, use::write, buffer, type, equal_blocks{count}, sent, sent_count, sent_type);
    return intercept_collective<Call>(comm, plan, sent, sent_count, sent_type, buffer, count, type,
                                      root, comm, rest...);
}

template <typename Call, typename Count, typename Offset, typename... Rest>
int gatherv(const void* sent, Count sent_count, MPI_Datatype sent_type, void* buffer,
            const Count* counts, const Offset* offsets, MPI_Datatype type, int root, MPI_Comm comm,
            Rest... rest)
{
    const auto plan = rooted(root, use::write, buffer, type, listed_blocks{counts, offsets}, sent,
                             sent_count, sent_type);
    return intercept_collective<Call>(comm, plan, sent, sent_count, sent_type, buffer, counts,
                                      offsets, type, root, comm, rest...);
}

template <typename Call, typename Count, typename... Rest>
int scatter(const void* sent, Count sent_count, MPI_Datatype sent_type, void* buffer, Count count,
            MPI_Datatype type, int root, MPI_Comm comm, Rest... rest)
{
    const auto plan =
        rooted(root, use::read, sent, sent_type, equal_blocks{sent_count}, buffer, count, type);
    return intercept_collective<Call>(comm, plan, sent, sent_count, sent_type, buffer, count, type,
                                      root, comm, rest...);
}

template <typename Call, typename Count, typename Offset, typename... Rest>
int scatterv(const void* sent, const Count* sent_counts, const Offset* sent_offsets,
             MPI_Datatype sent_type, void* buffer, Count count, MPI_Datatype type, int root,
             MPI_Comm comm, Rest... rest)
{
    const auto plan = rooted(root, use::read, sent, sent_type,
                             listed_blocks{sent_counts, sent_offsets}, buffer, count, type);
    return intercept_collective<Call>(comm, plan, sent, sent_counts, sent_offsets, sent_type,
                                      buffer, count, type, root, comm, rest...);
}

template <typename Blocks>
auto gathered_by_all(buffer_argument sent, ptrdiff_t sent_count, MPI_Datatype& sent_type,
                     buffer_argument buffer, MPI_Datatype& type, Blocks blocks)
{
    return [=, &sent_type, &type](staging& staged, const peers& group) {
        add_blocks(staged, buffer, type, blocks,
                   {group, use::write, sent.address == MPI_IN_PLACE ? use::read : use::write});
        staged.add(sent, group.destinations > 0 ? sent_count : 0, sent_type, use::read, to_move());
    };
}

template <typename Call, typename Count, typename... Rest>
int allgather(const void* sent, Count sent_count, MPI_Datatype sent_type, void* buffer, Count count,
              MPI_Datatype type, MPI_Comm comm, Rest... rest)
{
    if constexpr (may_stay_on_devices<Call>) {
        if (const std::optional<int> ended = device_collectives::exchange(
                {Call::name, sent, sent_count, sent_type, buffer, count, type, comm}, true)) {
            return *ended;
        }
    }
    const auto plan =
        gathered_by_all(sent, sent_count, sent_type, buffer, type, equal_blocks{count});
    return intercept_collective<Call>(comm, plan, sent, sent_count, sent_type, buffer, count, type,
                                      comm, rest...);
}

template <typename Call, typename Count, typename Offset, typename... Rest>
int allgatherv(const void* sent, Count sent_count, MPI_Datatype sent_type, void* buffer,
               const Count* counts, const Offset* offsets, MPI_Datatype type, MPI_Comm comm,
               Rest... rest)
{
    const auto plan =
        gathered_by_all(sent, sent_count, sent_type, buffer, type, listed_blocks{counts, offsets});
    return intercept_collective<Call>(comm, plan, sent, sent_count, sent_type, buffer, counts,
                                      offsets, type, comm, rest...);
}

use of_result(const void* sent)
{
    return sent == MPI_IN_PLACE ? use::both : use::write;
}

template <typename Blocks>
auto exchanged(buffer_argument sent, MPI_Datatype& sent_type, Blocks sent_blocks,
               buffer_argument buffer, MPI_Datatype& type, Blocks blocks)
{
    return [=, &sent_type, &type](staging& staged, const peers& group) {
        add_blocks(staged, buffer, type, blocks, {group, of_result(sent.address)});
        add_blocks(staged, sent, sent_type, sent_blocks, {group, use::read});
    };
}

template <typename Call, typename Count, typename... Rest>
int alltoall(const void* sent, Count sent_count, MPI_Datatype sent_type, void* buffer, Count count,
             MPI_Datatype type, MPI_Comm comm, Rest... rest)
{
    if constexpr (may_stay_on_devices<Call>) {
        if (const std::optional<int> ended = device_collectives::exchange(
                {Call::name, sent, sent_count, sent_type, buffer, count, type, comm}, false)) {
            return *ended;
        }
    }
    const auto plan =
        exchanged(sent, sent_type, equal_blocks{sent_count}, buffer, type, equal_blocks{count});
    return intercept_collective<Call>(comm, plan, sent, sent_count, sent_type, buffer, count, type,
                                      comm, rest...);
}

template <typename Call, typename Count, typename Offset, typename... Rest>
int alltoallv(const void* sent, const Count* sent_counts, const Offset* sent_offsets,
              MPI_Datatype sent_type, void* buffer, const Count* counts, const Offset* offsets,
              MPI_Datatype type, MPI_Comm comm, Rest... rest)
{
    const auto plan = exchanged(sent, sent_type, listed_blocks{sent_counts, sent_offsets}, buffer,
                                type, listed_blocks{counts, offsets});
    return intercept_collective<Call>(comm, plan, sent, sent_counts, sent_offsets, sent_type,
                                      buffer, counts, offsets, type, comm, rest...);
}

template <typename Call, typename Count, typename Offset, typename... Rest>
int alltoallw(const void* sent, const Count* sent_counts, const Offset* sent_offsets,
              const MPI_Datatype* sent_types, void* buffer, const Count* counts,
              const Offset* offsets, const MPI_Datatype* types, MPI_Comm comm, Rest... rest)
{
    const auto plan = [&](staging& staged, const peers& group) {
        add_typed_blocks(staged, buffer, counts, offsets, types, {group, of_result(sent)});
        add_typed_blocks(staged, sent, sent_counts, sent_offsets, sent_types, {group, use::read});
    };
    return intercept_collective<Call>(comm, plan, sent, sent_counts, sent_offsets, sent_types,
                                      buffer, counts, offsets, types, comm, rest...);
}

template <typename Call, typename Count, typename... Rest>
int reduce(const void* sent, void* result, Count count, MPI_Datatype type, MPI_Op op, int root,
           MPI_Comm comm, Rest... rest)
{
    if (may_stay_on_devices<Call> && count >= device_collectives::fewest_elements && root >= 0) {
        if (const std::optional<int> ended = device_collectives::reduce(
                {Call::name, sent, result, type, op, comm}, count, root)) {
            return *ended;
        }
    }
    const auto plan = [&](staging& staged, const peers& group) {
        staged.add(result, group.is_root(root) ? count : 0, type, of_result(sent), with_gaps);
        staged.add(sent, group.is_leaf(root) ? count : 0, type, use::read, with_gaps);
        // Open MPI copies even the buffer of a rank that gets no result, if it is a GPU's.
        result = group.is_root(root) || group.is_inter ? result : nullptr;
    };
    return intercept_collective<Call>(comm, plan, sent, result, count, type, op, root, comm,
                                      rest...);
}

template <typename Call, typename Count, typename... Rest>
int allreduce(const void* sent, void* result, Count count, MPI_Datatype type, MPI_Op op,
              MPI_Comm comm, Rest... rest)
{
    if (may_stay_on_devices<Call> && count >= device_collectives::fewest_elements) {
        if (const std::optional<int> ended =
                device_collectives::reduce({Call::name, sent, result, type, op, comm}, count,
                                           device_collectives::reduce_call::to_all)) {
            return *ended;
        }
    }
    const auto plan = [&](staging& staged) {
        staged.add(result, count, type, of_result(sent), with_gaps);
        staged.add(sent, count, type, use::read, with_gaps);
    };
    return intercept<Call>(mpi_object::comm(comm), {}, plan, sent, result, count, type, op, comm,
                           rest...);
}

template <typename Call, typename Count, typename... Rest>
int exscan(const void* sent, void* result, Count count, MPI_Datatype type, MPI_Op op, MPI_Comm comm,
           Rest... rest)
{
    const auto plan = [&](staging& staged, const peers& group) {
        const use of_first_rank = sent == MPI_IN_PLACE ? use::read : use::none;
        staged.add(result, count, type, group.rank == 0 ? of_first_rank : of_result(sent),
                   with_gaps);
        staged.add(sent, count, type, use::read, with_gaps);
    };
    return intercept_collective<Call>(comm, plan, sent, result, count, type, op, comm, rest...);
}

// Every rank gives `all` elements, and gets `own`.
void add_scattered(staging& staged, buffer_argument sent, buffer_argument result, MPI_Datatype type,
                   ptrdiff_t own, ptrdiff_t all)
{
    const std::array in_place{block{0, own, use::both}, block{own, all - own, use::read}};
    if (sent.address == MPI_IN_PLACE) {
        staged.add(result, type, {in_place.size(), [&](size_t index) { return in_place[index]; }},
                   with_gaps);
    } else {
        staged.add(result, own, type, use::write, with_gaps);
        staged.add(sent, all, type, use::read, with_gaps);
    }
}

template <typename Call, typename Count, typename... Rest>
int reduce_scatter(const void* sent, void* result, const Count* counts, MPI_Datatype type,
                   MPI_Op op, MPI_Comm comm, Rest... rest)
{
    if (may_stay_on_devices<Call> && counts != nullptr) {
        if (const std::optional<int> ended = device_collectives::reduce_scatter(
                {Call::name, sent, result, type, op, comm},
                [counts](size_t rank) { return counts[rank]; })) {
            return *ended;
        }
    }
    const auto plan = [&](staging& staged, const peers& group) {
        if (counts != nullptr && group.local_size > 0) {
            add_scattered(staged, sent, result, type, counts[group.rank],
                          std::accumulate(counts, counts + group.local_size, ptrdiff_t{0}));
        }
    };
    return intercept_collective<Call>(comm, plan, sent, result, counts, type, op, comm, rest...);
}

template <typename Call, typename Count, typename... Rest>
int reduce_scatter_block(const void* sent, void* result, Count count, MPI_Datatype type, MPI_Op op,
                         MPI_Comm comm, Rest... rest)
{
    if (may_stay_on_devices<Call>) {
        if (const std::optional<int> ended = device_collectives::reduce_scatter(
                {Call::name, sent, result, type, op, comm}, [count](size_t) { return count; })) {
            return *ended;
        }
    }
    const auto plan = [&](staging& staged, const peers& group) {
        add_scattered(staged, sent, result, type, count,
                      count * static_cast<ptrdiff_t>(group.local_size));
    };
    return intercept_collective<Call>(comm, plan, sent, result, count, type, op, comm, rest...);
}

// False if it has done nothing.
bool reduce_by_kernel(core& parts, const void* input, void* inout, ptrdiff_t count,
                      MPI_Datatype type, MPI_Op op)
{
    // Below this, building a module is not worth it.
    constexpr ptrdiff_t fewest_elements = 4096;
    const std::optional<kernel_operation> operation =
        count >= fewest_elements ? kernel_operation::find(type, op) : std::nullopt;
    const device* const gpu = operation ? operation->device_for(parts, input, count) : nullptr;
    auto* const result = static_cast<std::byte*>(inout);
    return gpu != nullptr && operation->device_for(parts, inout, count) == gpu &&
           parts.streams.borrow()->reduce(
               *gpu, {operation->element, operation->op, static_cast<size_t>(count), result,
                      static_cast<const std::byte*>(input), result, 0, 2, 0});
}

template <typename Call, typename Count>
int reduce_local(const void* input, void* inout, Count count, MPI_Datatype type, MPI_Op op)
{
    const auto plan = [&](staging& staged) {
        if (reduce_by_kernel(staged.parts(), input, inout, count, type, op)) {
            count = 0; // nothing is left for MPI
        }
        staged.add(input, count, type, use::read, with_gaps);
        staged.add(inout, count, type, use::both, with_gaps);
    };
    return intercept<Call>(mpi_object::world(), {}, plan, input, inout, count, type, op);
}

} // namespace

void add_collective_wrappers(calls::wrapper_table& table)
{
    UCXZE_COLLECTIVE_CALLS(UCXZE_ADD_WRAPPER)
}

} // namespace ucxze::mpi
