#include "mpi/interposer/peers.h"

#include "mpi/interposer/type_contents.h"

namespace ucxze::mpi
{

peers peers::in(MPI_Comm comm)
{
    peers found;
    int is_inter = 0;
    int size = 0;
    // MPI reports a bad communicator itself.
    if (comm == MPI_COMM_NULL) {
        return found;
    }
    check_mpi(PMPI_Comm_test_inter(comm, &is_inter));
    check_mpi(PMPI_Comm_rank(comm, &found.rank));
    check_mpi(PMPI_Comm_size(comm, &size));
    found.is_inter = is_inter != 0;
    found.local_size = size;
    if (found.is_inter) {
        check_mpi(PMPI_Comm_remote_size(comm, &size));
    }
    found.sources = found.destinations = size;
    return found;
}

peers peers::neighbours_in(MPI_Comm comm)
{
    peers found = in(comm);
    int topology = MPI_UNDEFINED;
    int sources = 0;
    int destinations = 0;
    if (comm != MPI_COMM_NULL) {
        check_mpi(PMPI_Topo_test(comm, &topology));
    }
    if (topology == MPI_CART) {
        int dimensions = 0;
        check_mpi(PMPI_Cartdim_get(comm, &dimensions));
        for (int dimension = 0; dimension < dimensions; ++dimension) {
            int before = 0;
            int after = 0;
            check_mpi(PMPI_Cart_shift(comm, dimension, 1, &before, &after));
            found.is_missing.insert(found.is_missing.end(),
                                    {before == MPI_PROC_NULL, after == MPI_PROC_NULL});
        }
        sources = destinations = 2 * dimensions;
    } else if (topology == MPI_GRAPH) {
        check_mpi(PMPI_Graph_neighbors_count(comm, found.rank, &sources));
        destinations = sources;
    } else if (topology == MPI_DIST_GRAPH) {
        int is_weighted = 0;
        check_mpi(PMPI_Dist_graph_neighbors_count(comm, &sources, &destinations, &is_weighted));
    }
    found.sources = sources;
    found.destinations = destinations;
    return found;
}

} // namespace ucxze::mpi
