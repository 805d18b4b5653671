// Messages. UCX carries a buffer without gaps as it is; any other is packed on the host.
#include "mpi/interposer/intercept.h"

namespace ucxze::mpi
{
namespace
{

constexpr form unless_dense{.direct_from = 0};
constexpr ending as_received{.with_status = true, .may_be_cancelled = true};

// UCP would copy a small message out with the same blocking copy, but could not report its failure.
// One to this rank itself it may copy straight to its place.
form to_send(int peer, MPI_Comm comm)
{
    int rank = MPI_PROC_NULL;
    if (comm != MPI_COMM_NULL) {
        PMPI_Comm_rank(comm, &rank);
    }
    return peer == rank ? unless_dense : form{.direct_from = 1 << 10};
}

use with(int peer, use how)
{
    return peer == MPI_PROC_NULL ? use::none : how;
}

template <typename Call, typename Count, typename... Rest>
int send(const void* buffer, Count count, MPI_Datatype type, int peer, int tag, MPI_Comm comm,
         Rest... rest)
{
    constexpr bool is_buffered = is_named<Call>("_Bsend") || is_named<Call>("_Ibsend");
    const auto plan = [&](staging& staged) {
        staged.add(buffer, count, type, with(peer, use::read),
                   is_buffered ? packed : to_send(peer, comm));
    };
    return intercept<Call>(mpi_object::comm(comm), {}, plan, buffer, count, type, peer, tag, comm,
                           rest...);
}

template <typename Call, typename Count, typename End>
int receive(void* buffer, Count count, MPI_Datatype type, int peer, int tag, MPI_Comm comm, End end)
{
    const auto plan = [&](staging& staged) {
        staged.add(buffer, count, type, with(peer, use::write), unless_dense);
    };
    return intercept<Call>(mpi_object::comm(comm), as_received, plan, buffer, count, type, peer,
                           tag, comm, end);
}

template <typename Call, typename Count, typename End>
int matched_receive(void* buffer, Count count, MPI_Datatype type, MPI_Message* message, End end)
{
    const auto plan = [&](staging& staged) {
        staged.add(buffer, count, type, use::write, unless_dense);
    };
    return intercept<Call>(mpi_object::world(), as_received, plan, buffer, count, type, message,
                           end);
}

template <typename Call, typename Count, typename End>
int sendrecv(const void* sent, Count sent_count, MPI_Datatype sent_type, int destination,
             int sent_tag, void* buffer, Count count, MPI_Datatype type, int source, int tag,
             MPI_Comm comm, End end)
{
    const auto plan = [&](staging& staged) {
        staged.add(sent, sent_count, sent_type, with(destination, use::read),
                   to_send(destination, comm));
        staged.add(buffer, count, type, with(source, use::write), unless_dense);
    };
    return intercept<Call>(mpi_object::comm(comm), as_received, plan, sent, sent_count, sent_type,
                           destination, sent_tag, buffer, count, type, source, tag, comm, end);
}

template <typename Call, typename Count, typename End>
int sendrecv_replace(void* buffer, Count count, MPI_Datatype type, int destination, int sent_tag,
                     int source, int tag, MPI_Comm comm, End end)
{
    const auto plan = [&](staging& staged) { staged.add(buffer, count, type, use::both, packed); };
    return intercept<Call>(mpi_object::comm(comm), as_received, plan, buffer, count, type,
                           destination, sent_tag, source, tag, comm, end);
}

template <typename Call, typename Buffer>
int partitioned(Buffer* buffer, int partitions, MPI_Count count, MPI_Datatype type, int peer,
                int tag, MPI_Comm comm, MPI_Info info, MPI_Request* request)
{
    const auto plan = [&](staging& staged) {
        const use how = with(peer, std::is_const_v<Buffer> ? use::read : use::write);
        const auto partition = [&](size_t index) {
            return block{static_cast<ptrdiff_t>(index * count), count, how};
        };
        staged.add(buffer, type, {static_cast<size_t>(std::max(partitions, 0)), partition, true},
                   unless_dense);
    };
    return intercept<Call>(mpi_object::comm(comm), {.is_partitioned = true}, plan, buffer,
                           partitions, count, type, peer, tag, comm, info, request);
}

} // namespace

void add_point_to_point_wrappers(calls::wrapper_table& table)
{
    UCXZE_POINT_TO_POINT_CALLS(UCXZE_ADD_WRAPPER)
}

} // namespace ucxze::mpi
