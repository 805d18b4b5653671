// How a datatype was made, in one form for the constructors with large counts and those without.
#pragma once

#include "mpi/interposer/calls.h"

#include <cstddef>
#include <utility>
#include <vector>

namespace ucxze::mpi
{

// MPI 4.1 deprecates the older name.
#if MPI_VERSION >= 4
inline constexpr auto type_size = PMPI_Type_size_c;
#else
inline constexpr auto type_size = PMPI_Type_size_x;
#endif

// Throws unless an MPI function has succeeded.
void check_mpi(int result);

// Frees a derived type, and leaves a predefined one alone.
class owned_type
{
public:
    explicit owned_type(MPI_Datatype handle = MPI_DATATYPE_NULL) : handle_(handle) {}
    owned_type(owned_type&& other) noexcept
        : handle_(std::exchange(other.handle_, MPI_DATATYPE_NULL))
    {
    }
    owned_type& operator=(owned_type&& other) noexcept
    {
        std::swap(handle_, other.handle_);
        return *this;
    }
    ~owned_type();

    MPI_Datatype get() const { return handle_; }

private:
    MPI_Datatype handle_;
};

struct type_contents {
    explicit type_contents(MPI_Datatype type);

    static bool is_predefined(MPI_Datatype type);

    int combiner = MPI_COMBINER_NAMED;
    std::vector<ptrdiff_t> numbers; // in the order of the constructor's arguments
    // Empty if it is predefined. A pair with padding counts as a struct of its two members.
    std::vector<owned_type> types;
    bool is_padded_pair = false;
};

ptrdiff_t size_of(MPI_Datatype type);
ptrdiff_t extent_of(MPI_Datatype type);
// What a status says has been received.
ptrdiff_t bytes_in(const MPI_Status& status);

} // namespace ucxze::mpi
