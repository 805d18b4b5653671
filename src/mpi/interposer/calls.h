// Every MPI function that the interposer stands in for, as X(its name, its wrapper).
#pragma once

#define OMPI_SKIP_MPICXX
#include <mpi.h>

// clang-format off
#if MPI_VERSION >= 4
#define UCXZE_COUNTED(X, name, wrapper) X(name, wrapper) X(name##_c, wrapper)
#else
#define UCXZE_COUNTED(X, name, wrapper) X(name, wrapper)
#endif

#if MPI_VERSION * 10 + MPI_SUBVERSION >= 41
#define UCXZE_SINCE_4_1(calls) calls
#else
#define UCXZE_SINCE_4_1(calls)
#endif

#define UCXZE_COLLECTIVE(X, name, immediate, wrapper) \
    UCXZE_COUNTED(X, name, wrapper) \
    UCXZE_COUNTED(X, immediate, wrapper) \
    UCXZE_COUNTED(X, name##_init, wrapper)

#define UCXZE_POINT_TO_POINT_CALLS(X) \
    UCXZE_COUNTED(X, Send, send) \
    UCXZE_COUNTED(X, Isend, send) \
    UCXZE_COUNTED(X, Send_init, send) \
    UCXZE_COUNTED(X, Ssend, send) \
    UCXZE_COUNTED(X, Issend, send) \
    UCXZE_COUNTED(X, Ssend_init, send) \
    UCXZE_COUNTED(X, Rsend, send) \
    UCXZE_COUNTED(X, Irsend, send) \
    UCXZE_COUNTED(X, Rsend_init, send) \
    UCXZE_COUNTED(X, Bsend, send) \
    UCXZE_COUNTED(X, Ibsend, send) \
    UCXZE_COUNTED(X, Bsend_init, send) \
    UCXZE_COUNTED(X, Recv, receive) \
    UCXZE_COUNTED(X, Irecv, receive) \
    UCXZE_COUNTED(X, Recv_init, receive) \
    UCXZE_COUNTED(X, Mrecv, matched_receive) \
    UCXZE_COUNTED(X, Imrecv, matched_receive) \
    UCXZE_COUNTED(X, Sendrecv, sendrecv) \
    UCXZE_COUNTED(X, Isendrecv, sendrecv) \
    UCXZE_COUNTED(X, Sendrecv_replace, sendrecv_replace) \
    UCXZE_COUNTED(X, Isendrecv_replace, sendrecv_replace) \
    X(Psend_init, partitioned) \
    X(Precv_init, partitioned)

#define UCXZE_PACKING_CALLS(X) \
    UCXZE_COUNTED(X, Pack, pack) \
    UCXZE_COUNTED(X, Unpack, unpack) \
    UCXZE_COUNTED(X, Pack_external, pack_external) \
    UCXZE_COUNTED(X, Unpack_external, unpack_external) \
    UCXZE_COUNTED(X, Buffer_attach, attach) \
    UCXZE_COUNTED(X, Buffer_detach, detach) \
    UCXZE_SINCE_4_1(UCXZE_COUNTED(X, Comm_attach_buffer, attach_to) UCXZE_COUNTED(X, Comm_detach_buffer, detach_from)) \
    UCXZE_SINCE_4_1(UCXZE_COUNTED(X, Session_attach_buffer, attach_to) UCXZE_COUNTED(X, Session_detach_buffer, detach_from))

#define UCXZE_REQUEST_CALLS(X) \
    X(Wait, wait_one) \
    X(Test, test_one) \
    X(Request_get_status, get_status) \
    X(Waitany, wait_any) \
    X(Testany, test_any) \
    X(Waitall, wait_all) \
    X(Testall, test_all) \
    X(Waitsome, complete_some) \
    X(Testsome, complete_some) \
    UCXZE_SINCE_4_1(X(Request_get_status_any, test_any)) \
    UCXZE_SINCE_4_1(X(Request_get_status_all, test_all)) \
    UCXZE_SINCE_4_1(X(Request_get_status_some, complete_some)) \
    X(Start, start) \
    X(Startall, start_all) \
    X(Request_free, free_request) \
    X(Pready, partition_ready) \
    X(Pready_range, range_ready) \
    X(Pready_list, list_ready) \
    X(Parrived, partition_arrived) \
    X(Finalize, finalize)

#define UCXZE_COLLECTIVE_CALLS(X) \
    UCXZE_COLLECTIVE(X, Bcast, Ibcast, bcast) \
    UCXZE_COLLECTIVE(X, Gather, Igather, gather) \
    UCXZE_COLLECTIVE(X, Gatherv, Igatherv, gatherv) \
    UCXZE_COLLECTIVE(X, Scatter, Iscatter, scatter) \
    UCXZE_COLLECTIVE(X, Scatterv, Iscatterv, scatterv) \
    UCXZE_COLLECTIVE(X, Allgather, Iallgather, allgather) \
    UCXZE_COLLECTIVE(X, Allgatherv, Iallgatherv, allgatherv) \
    UCXZE_COLLECTIVE(X, Alltoall, Ialltoall, alltoall) \
    UCXZE_COLLECTIVE(X, Alltoallv, Ialltoallv, alltoallv) \
    UCXZE_COLLECTIVE(X, Alltoallw, Ialltoallw, alltoallw) \
    UCXZE_COLLECTIVE(X, Reduce, Ireduce, reduce) \
    UCXZE_COLLECTIVE(X, Allreduce, Iallreduce, allreduce) \
    UCXZE_COLLECTIVE(X, Reduce_scatter, Ireduce_scatter, reduce_scatter) \
    UCXZE_COLLECTIVE(X, Reduce_scatter_block, Ireduce_scatter_block, reduce_scatter_block) \
    UCXZE_COLLECTIVE(X, Scan, Iscan, allreduce) \
    UCXZE_COLLECTIVE(X, Exscan, Iexscan, exscan) \
    UCXZE_COLLECTIVE(X, Neighbor_allgather, Ineighbor_allgather, allgather) \
    UCXZE_COLLECTIVE(X, Neighbor_allgatherv, Ineighbor_allgatherv, allgatherv) \
    UCXZE_COLLECTIVE(X, Neighbor_alltoall, Ineighbor_alltoall, alltoall) \
    UCXZE_COLLECTIVE(X, Neighbor_alltoallv, Ineighbor_alltoallv, alltoallv) \
    UCXZE_COLLECTIVE(X, Neighbor_alltoallw, Ineighbor_alltoallw, alltoallw) \
    UCXZE_COUNTED(X, Reduce_local, reduce_local)

// Those of them that device_collectives.h serves.
#define UCXZE_VOTING_CALLS(X) \
    UCXZE_COUNTED(X, Allgather, allgather) \
    UCXZE_COUNTED(X, Alltoall, alltoall) \
    UCXZE_COUNTED(X, Reduce, reduce) \
    UCXZE_COUNTED(X, Allreduce, allreduce) \
    UCXZE_COUNTED(X, Reduce_scatter, reduce_scatter) \
    UCXZE_COUNTED(X, Reduce_scatter_block, reduce_scatter_block)

#define UCXZE_ONE_SIDED_CALLS(X) \
    UCXZE_COUNTED(X, Put, put_or_get) \
    UCXZE_COUNTED(X, Rput, put_or_get) \
    UCXZE_COUNTED(X, Get, put_or_get) \
    UCXZE_COUNTED(X, Rget, put_or_get) \
    UCXZE_COUNTED(X, Accumulate, accumulate) \
    UCXZE_COUNTED(X, Raccumulate, accumulate) \
    UCXZE_COUNTED(X, Get_accumulate, get_accumulate) \
    UCXZE_COUNTED(X, Rget_accumulate, get_accumulate) \
    X(Fetch_and_op, fetch_and_op) \
    X(Compare_and_swap, compare_and_swap) \
    X(Win_fence, fence) \
    X(Win_unlock, synchronise_with) \
    X(Win_flush, synchronise_with) \
    X(Win_flush_local, synchronise_with) \
    X(Win_unlock_all, synchronise) \
    X(Win_flush_all, synchronise) \
    X(Win_flush_local_all, synchronise) \
    X(Win_complete, synchronise)

#define UCXZE_FILE_CALLS(X) \
    UCXZE_COUNTED(X, File_read, access_file) \
    UCXZE_COUNTED(X, File_read_all, access_file) \
    UCXZE_COUNTED(X, File_read_shared, access_file) \
    UCXZE_COUNTED(X, File_read_ordered, access_file) \
    UCXZE_COUNTED(X, File_iread, access_file) \
    UCXZE_COUNTED(X, File_iread_all, access_file) \
    UCXZE_COUNTED(X, File_iread_shared, access_file) \
    UCXZE_COUNTED(X, File_read_all_begin, access_file) \
    UCXZE_COUNTED(X, File_read_ordered_begin, access_file) \
    UCXZE_COUNTED(X, File_read_at, access_file_at) \
    UCXZE_COUNTED(X, File_read_at_all, access_file_at) \
    UCXZE_COUNTED(X, File_iread_at, access_file_at) \
    UCXZE_COUNTED(X, File_iread_at_all, access_file_at) \
    UCXZE_COUNTED(X, File_read_at_all_begin, access_file_at) \
    X(File_read_all_end, end_access) \
    X(File_read_at_all_end, end_access) \
    X(File_read_ordered_end, end_access) \
    UCXZE_COUNTED(X, File_write, access_file) \
    UCXZE_COUNTED(X, File_write_all, access_file) \
    UCXZE_COUNTED(X, File_write_shared, access_file) \
    UCXZE_COUNTED(X, File_write_ordered, access_file) \
    UCXZE_COUNTED(X, File_iwrite, access_file) \
    UCXZE_COUNTED(X, File_iwrite_all, access_file) \
    UCXZE_COUNTED(X, File_iwrite_shared, access_file) \
    UCXZE_COUNTED(X, File_write_all_begin, access_file) \
    UCXZE_COUNTED(X, File_write_ordered_begin, access_file) \
    UCXZE_COUNTED(X, File_write_at, access_file_at) \
    UCXZE_COUNTED(X, File_write_at_all, access_file_at) \
    UCXZE_COUNTED(X, File_iwrite_at, access_file_at) \
    UCXZE_COUNTED(X, File_iwrite_at_all, access_file_at) \
    UCXZE_COUNTED(X, File_write_at_all_begin, access_file_at) \
    X(File_write_all_end, end_access) \
    X(File_write_at_all_end, end_access) \
    X(File_write_ordered_end, end_access)

#define UCXZE_ALL_CALLS(X) \
    UCXZE_POINT_TO_POINT_CALLS(X) UCXZE_PACKING_CALLS(X) UCXZE_REQUEST_CALLS(X) \
    UCXZE_COLLECTIVE_CALLS(X) UCXZE_ONE_SIDED_CALLS(X) UCXZE_FILE_CALLS(X)
// clang-format on

namespace ucxze::mpi
{

// Where the two names of one function lead. The preloaded library has one for each, in this order.
struct entry_point {
    void* mpi_target;
    void* pmpi_target;
    void* real;     // the MPI library's function
    void* profiler; // another library's definition of the MPI_ name, or null
};

} // namespace ucxze::mpi

// The one function of the wrappers' library. It redirects entry points once the driver has started.
extern "C" void ucxze_mpi_attach(ucxze::mpi::entry_point* entry_points);
