#include "mpi/interposer/type_contents.h"

#include "base/util/error.h"

namespace ucxze::mpi
{
namespace
{

#if MPI_VERSION >= 4
using length = MPI_Count;
constexpr auto get_elements = PMPI_Get_elements_c;
#else
using length = int;
constexpr auto get_elements = PMPI_Get_elements_x;
#endif

struct envelope {
    explicit envelope(MPI_Datatype type) noexcept
    {
#if MPI_VERSION >= 4
        result = PMPI_Type_get_envelope_c(type, &integers, &addresses, &counts, &types, &combiner);
#else
        result = PMPI_Type_get_envelope(type, &integers, &addresses, &types, &combiner);
#endif
    }

    bool is_predefined() const
    {
        return combiner == MPI_COMBINER_NAMED || combiner == MPI_COMBINER_F90_REAL ||
               combiner == MPI_COMBINER_F90_COMPLEX || combiner == MPI_COMBINER_F90_INTEGER;
    }

    length integers = 0, addresses = 0, counts = 0, types = 0;
    int combiner = MPI_COMBINER_NAMED;
    int result;
};

// Null unless it is a pair of a value and an int that may have padding.
MPI_Datatype value_in(MPI_Datatype pair)
{
    return pair == MPI_SHORT_INT         ? MPI_SHORT
           : pair == MPI_LONG_INT        ? MPI_LONG
           : pair == MPI_DOUBLE_INT      ? MPI_DOUBLE
           : pair == MPI_LONG_DOUBLE_INT ? MPI_LONG_DOUBLE
                                         : MPI_DATATYPE_NULL;
}

} // namespace

void check_mpi(int result)
{
    if (result != MPI_SUCCESS) {
        throw error(UCS_ERR_INVALID_PARAM,
                    format("a query of its arguments gave MPI's error %d", result));
    }
}

owned_type::~owned_type()
{
    int is_finalized = 0;
    PMPI_Finalized(&is_finalized);
    if (handle_ != MPI_DATATYPE_NULL && is_finalized == 0 &&
        !type_contents::is_predefined(handle_)) {
        PMPI_Type_free(&handle_);
    }
}

bool type_contents::is_predefined(MPI_Datatype type)
{
    return envelope(type).is_predefined();
}

type_contents::type_contents(MPI_Datatype type)
{
    const envelope sizes(type);
    check_mpi(sizes.result);
    if (MPI_Datatype value = value_in(type); value != MPI_DATATYPE_NULL) {
        combiner = MPI_COMBINER_STRUCT;
        numbers = {2, 1, 1, 0, std::max<ptrdiff_t>(size_of(value), sizeof(int))};
        types.emplace_back(value);
        types.emplace_back(MPI_INT);
        is_padded_pair = true;
    }
    if (sizes.is_predefined()) {
        return;
    }
    combiner = sizes.combiner;
    std::vector<int> integers(sizes.integers);
    std::vector<MPI_Aint> addresses(sizes.addresses);
    std::vector<MPI_Count> counts(sizes.counts);
    std::vector<MPI_Datatype> handles(sizes.types);
#if MPI_VERSION >= 4
    check_mpi(PMPI_Type_get_contents_c(type, sizes.integers, sizes.addresses, sizes.counts,
                                       sizes.types, integers.data(), addresses.data(),
                                       counts.data(), handles.data()));
#else
    check_mpi(PMPI_Type_get_contents(type, sizes.integers, sizes.addresses, sizes.types,
                                     integers.data(), addresses.data(), handles.data()));
#endif
    types = std::vector<owned_type>(handles.begin(), handles.end());
    numbers.assign(integers.begin(), integers.end());
    numbers.insert(numbers.end(), addresses.begin(), addresses.end());
    // Only the two constructors of arrays take ints after their counts.
    const auto counts_at = combiner == MPI_COMBINER_SUBARRAY ? numbers.begin() + 1
                           : combiner == MPI_COMBINER_DARRAY ? numbers.begin() + 3
                                                             : numbers.end();
    numbers.insert(counts_at, counts.begin(), counts.end());
}

ptrdiff_t size_of(MPI_Datatype type)
{
    MPI_Count size = 0;
    check_mpi(type_size(type, &size));
    return size;
}

ptrdiff_t bytes_in(const MPI_Status& status)
{
    MPI_Count bytes = 0;
    check_mpi(get_elements(&status, MPI_BYTE, &bytes));
    return bytes;
}

ptrdiff_t extent_of(MPI_Datatype type)
{
    MPI_Aint start = 0;
    MPI_Aint extent = 0;
    check_mpi(PMPI_Type_get_extent(type, &start, &extent));
    return extent;
}

} // namespace ucxze::mpi
