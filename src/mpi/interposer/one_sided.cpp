// One-sided calls. Only the origin's buffers are staged: UCX reaches the target's.
#include "mpi/interposer/intercept.h"

namespace ucxze::mpi
{
namespace
{

template <typename Call, typename Plan, typename... Arguments>
int intercept_access(MPI_Win window, int target, Plan plan, Arguments&... arguments)
{
    const auto unless_null = [&](staging& staged) {
        if (target != MPI_PROC_NULL) {
            plan(staged);
        }
    };
    return intercept<Call>(mpi_object::window(window), {.with_object = true, .target = target},
                           unless_null, arguments...);
}

// An operation needs the same predefined type on both sides, which a pair's packed twin is not.
void add_operand(staging& staged, buffer_argument buffer, ptrdiff_t count, MPI_Datatype& type,
                 use how)
{
    if (count > 0 && type != MPI_DATATYPE_NULL) {
        staged.add(buffer, count, type, how,
                   datatype::of(type)->has_padded_pairs ? with_gaps : packed);
    }
}

template <typename Call, typename Buffer, typename Count, typename... Request>
int put_or_get(Buffer* origin, Count count, MPI_Datatype type, int target, MPI_Aint at,
               Count target_count, MPI_Datatype target_type, MPI_Win window, Request... request)
{
    const auto plan = [&](staging& staged) {
        staged.add(origin, count, type, std::is_const_v<Buffer> ? use::read : use::write,
                   {.direct_from = 0});
    };
    return intercept_access<Call>(window, target, plan, origin, count, type, target, at,
                                  target_count, target_type, window, request...);
}

template <typename Call, typename Count, typename... Request>
int accumulate(const void* origin, Count count, MPI_Datatype type, int target, MPI_Aint at,
               Count target_count, MPI_Datatype target_type, MPI_Op op, MPI_Win window,
               Request... request)
{
    const auto plan = [&](staging& staged) { add_operand(staged, origin, count, type, use::read); };
    return intercept_access<Call>(window, target, plan, origin, count, type, target, at,
                                  target_count, target_type, op, window, request...);
}

template <typename Call, typename Count, typename... Request>
int get_accumulate(const void* origin, Count count, MPI_Datatype type, void* result,
                   Count result_count, MPI_Datatype result_type, int target, MPI_Aint at,
                   Count target_count, MPI_Datatype target_type, MPI_Op op, MPI_Win window,
                   Request... request)
{
    const auto plan = [&](staging& staged) {
        add_operand(staged, origin, op == MPI_NO_OP ? 0 : count, type, use::read);
        add_operand(staged, result, result_count, result_type, use::write);
    };
    return intercept_access<Call>(window, target, plan, origin, count, type, result, result_count,
                                  result_type, target, at, target_count, target_type, op, window,
                                  request...);
}

template <typename Call>
int fetch_and_op(const void* origin, void* result, MPI_Datatype type, int target, MPI_Aint at,
                 MPI_Op op, MPI_Win window)
{
    const auto plan = [&](staging& staged) {
        origin = op == MPI_NO_OP ? nullptr : origin; // or Open MPI reads it all the same
        staged.add(origin, op == MPI_NO_OP ? 0 : 1, type, use::read, with_gaps);
        staged.add(result, 1, type, use::write, with_gaps);
    };
    return intercept_access<Call>(window, target, plan, origin, result, type, target, at, op,
                                  window);
}

template <typename Call>
int compare_and_swap(const void* origin, const void* compared, void* result, MPI_Datatype type,
                     int target, MPI_Aint at, MPI_Win window)
{
    const auto plan = [&](staging& staged) {
        staged.add(origin, 1, type, use::read, with_gaps);
        staged.add(compared, 1, type, use::read, with_gaps);
        staged.add(result, 1, type, use::write, with_gaps);
    };
    return intercept_access<Call>(window, target, plan, origin, compared, result, type, target, at,
                                  window);
}

template <typename Call>
int fence(int assertions, MPI_Win window)
{
    return completing_accesses(Call::name, mpi_object::window(window), {}, nullptr,
                               [&] { return Call::real(assertions, window); });
}

template <typename Call>
int synchronise_with(int target, MPI_Win window)
{
    return completing_accesses(Call::name, mpi_object::window(window), target, nullptr,
                               [&] { return Call::real(target, window); });
}

template <typename Call>
int synchronise(MPI_Win window)
{
    return completing_accesses(Call::name, mpi_object::window(window), {}, nullptr,
                               [&] { return Call::real(window); });
}

} // namespace

void add_one_sided_wrappers(calls::wrapper_table& table)
{
    UCXZE_ONE_SIDED_CALLS(UCXZE_ADD_WRAPPER)
}

} // namespace ucxze::mpi
