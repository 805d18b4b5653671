// A communicator of our own beside one of the application's, whose ranks all run on this node with
// this interposer. Any thread may call, as MPI allows for collectives.
#pragma once

#include "mpi/interposer/calls.h"

namespace ucxze::mpi::node_comm
{

// The same on every rank, with no message between them. False for a single rank.
bool is_possible(MPI_Comm comm);
// Collective. Its calls return their errors.
MPI_Comm of(MPI_Comm comm);

// Collective: whether it holds on every rank.
bool holds_on_all(MPI_Comm comm, bool holds);

} // namespace ucxze::mpi::node_comm
