// What the MPI suites share. They run under mpirun, and each rank runs every test. Those in table/
// take any number of ranks, and the others two.
#pragma once

#include "test/support/support.h"

#define OMPI_SKIP_MPICXX
#include <mpi.h>

namespace ucxze::test
{

inline int rank = 0;
inline int ranks = 0;

inline uint64_t from_rank(int root, uint64_t value)
{
    MPI_Bcast(&value, 1, MPI_UINT64_T, root, MPI_COMM_WORLD);
    return value;
}

inline uint64_t on_both_ranks(uint64_t value)
{
    return from_rank(0, value) + from_rank(1, value);
}

inline uint64_t from_other_rank(uint64_t value)
{
    return on_both_ranks(value) - value;
}

inline int count_of(const app_buffer& buffer)
{
    return static_cast<int>(buffer.size());
}

/// Each rank takes its own device where there are two.
inline memory_place own(memory_kind kind)
{
    return {kind, rank == 0 ? 0 : other_device()};
}

} // namespace ucxze::test
