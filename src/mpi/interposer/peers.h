// Whom a collective call exchanges blocks with.
#pragma once

#include "mpi/interposer/calls.h"

#include <cstddef>
#include <vector>

namespace ucxze::mpi
{

struct peers {
    static peers in(MPI_Comm comm);
    static peers neighbours_in(MPI_Comm comm);

    bool is_root(int root) const { return is_inter ? root == MPI_ROOT : root == rank; }
    // Whether this rank sends to that root, or receives from it.
    bool is_leaf(int root) const
    {
        return !is_inter || (root != MPI_ROOT && root != MPI_PROC_NULL);
    }
    // A grid's edge has no neighbour, and the block for it stays as it is.
    bool exists(size_t source) const { return source >= is_missing.size() || !is_missing[source]; }

    bool is_inter = false;
    int rank = 0;
    size_t local_size = 0;
    size_t sources = 0;
    size_t destinations = 0;
    std::vector<bool> is_missing;
};

} // namespace ucxze::mpi
