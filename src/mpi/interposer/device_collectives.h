// Large blocking collectives whose data stays on the devices of one node. The ranks vote, and each
// function returns nothing, on all of them, unless every rank's buffers allow it. Any thread may
// call.
#pragma once

#include "mpi/interposer/calls.h"

#include <cstddef>
#include <functional>
#include <optional>
#include <string_view>

namespace ucxze::mpi::device_collectives
{

constexpr ptrdiff_t smallest_reduction = 1 << 20; // in bytes
// With fewer, no type reaches that.
constexpr ptrdiff_t fewest_elements = smallest_reduction / 16;

struct reduce_call {
    static constexpr int to_all = -100;

    std::string_view name;
    const void* sent;
    void* result;
    MPI_Datatype type;
    MPI_Op op;
    MPI_Comm comm;
};
std::optional<int> reduce(const reduce_call& call, ptrdiff_t count, int root);
std::optional<int> reduce_scatter(const reduce_call& call,
                                  const std::function<ptrdiff_t(size_t rank)>& count_of);

struct exchange_call {
    std::string_view name;
    const void* sent;
    ptrdiff_t sent_count;
    MPI_Datatype sent_type;
    void* buffer;
    ptrdiff_t count;
    MPI_Datatype type;
    MPI_Comm comm;
};
// An all-to-all, or an allgather if every peer gets the same block.
std::optional<int> exchange(const exchange_call& call, bool is_same_block);

// Before the core closes.
void free_scratch();

} // namespace ucxze::mpi::device_collectives
