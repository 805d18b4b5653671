// MPI-IO. A file is read and written from the host.
#include "mpi/interposer/intercept.h"

namespace ucxze::mpi
{
namespace
{

template <typename Call, typename Buffer, typename Count, typename... Arguments>
int intercept_access(MPI_File file, Buffer*& buffer, Count count, MPI_Datatype& type,
                     Arguments&... arguments)
{
    const auto plan = [&](staging& staged) {
        staged.add(buffer, count, type, std::is_const_v<Buffer> ? use::read : use::write, packed);
    };
    return intercept<Call>(mpi_object::file(file),
                           {.with_status = true, .with_object = is_named<Call>("_begin")}, plan,
                           file, arguments...);
}

template <typename Call, typename Buffer, typename Count, typename... End>
int access_file(MPI_File file, Buffer* buffer, Count count, MPI_Datatype type, End... end)
{
    return intercept_access<Call>(file, buffer, count, type, buffer, count, type, end...);
}

template <typename Call, typename Buffer, typename Count, typename... End>
int access_file_at(MPI_File file, MPI_Offset at, Buffer* buffer, Count count, MPI_Datatype type,
                   End... end)
{
    return intercept_access<Call>(file, buffer, count, type, at, buffer, count, type, end...);
}

template <typename Call, typename Buffer>
int end_access(MPI_File file, Buffer* buffer, MPI_Status* status)
{
    MPI_Status own{};
    for (const auto& begun : pending_accesses::find(mpi_object::file(file))) {
        buffer = begun->staged.first_buffer();
        status = status == MPI_STATUS_IGNORE ? &own : status;
    }
    return completing_accesses(Call::name, mpi_object::file(file), {}, status,
                               [&] { return Call::real(file, buffer, status); });
}

} // namespace

void add_file_wrappers(calls::wrapper_table& table)
{
    UCXZE_FILE_CALLS(UCXZE_ADD_WRAPPER)
}

} // namespace ucxze::mpi
