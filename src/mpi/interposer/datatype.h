// What we know of an MPI datatype, from the standard's own queries. Any thread may call.
#pragma once

#include "mpi/interposer/runs.h"
#include "mpi/interposer/type_contents.h"

#include <memory>
#include <mutex>

namespace ucxze::mpi
{

class datatype
{
public:
    // Remembered until the type is freed.
    static std::shared_ptr<const datatype> of(MPI_Datatype handle);

    explicit datatype(MPI_Datatype handle);

    // Its elements are their own packed form.
    bool is_dense() const;
    // A committed type with the same signature and no gaps. The application's must still exist.
    MPI_Datatype packed_twin() const;

    run_list element;
    ptrdiff_t extent;
    ptrdiff_t true_start;
    ptrdiff_t true_end;
    bool has_padded_pairs = false; // such as MPI_DOUBLE_INT, which the twin takes apart

private:
    const MPI_Datatype handle_;
    mutable std::once_flag made_twin_;
    mutable owned_type twin_;
};

} // namespace ucxze::mpi
