// A PMPI profiler, which prints what the application passes.
#define OMPI_SKIP_MPICXX
#include <mpi.h>

#include <cstdio>

int MPI_Allreduce(const void* sent, void* result, int count, MPI_Datatype type, MPI_Op op,
                  MPI_Comm comm)
{
    std::printf("profiled %p\n", result);
    return PMPI_Allreduce(sent, result, count, type, op, comm);
}
