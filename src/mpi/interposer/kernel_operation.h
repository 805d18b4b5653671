// A predefined operation on a predefined type, as a kernel does it. Any thread may call.
#pragma once

#include "base/core.h"
#include "mpi/interposer/calls.h"

namespace ucxze::mpi
{

struct kernel_operation {
    // Empty if no kernel does it, or MPI does not allow it.
    static std::optional<kernel_operation> find(MPI_Datatype type, MPI_Op op);

    size_t extent() const { return facts_of(element).extent; }
    // The device whose kernel may reach that many elements there, or null.
    const device* device_for(core& parts, const void* array, size_t count) const;

    element_type element;
    kernels::operation op;
};

} // namespace ucxze::mpi
