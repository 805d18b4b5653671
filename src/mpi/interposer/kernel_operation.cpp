#include "mpi/interposer/kernel_operation.h"

#include "mpi/interposer/type_contents.h"

namespace ucxze::mpi
{
namespace
{

// The families of operations that MPI allows on a type.
enum family : uint8_t { ordering = 1, arithmetic = 2, logical = 4, bitwise = 8, locating = 16 };

struct known_type {
    MPI_Datatype handle;
    element_type element;
    unsigned families;
    bool is_signed = false;
};

template <typename Integer>
known_type integer(MPI_Datatype handle,
                   unsigned families = ordering | arithmetic | logical | bitwise)
{
    return {handle, static_cast<element_type>(std::countr_zero(sizeof(Integer))), families,
            std::is_signed_v<Integer>};
}

const known_type* find_type(MPI_Datatype handle)
{
    using enum element_type;
    constexpr unsigned real = ordering | arithmetic;
    static const known_type all[] = {{MPI_FLOAT, float32, real},
                                     {MPI_DOUBLE, float64, real},
                                     integer<signed char>(MPI_SIGNED_CHAR),
                                     integer<unsigned char>(MPI_UNSIGNED_CHAR),
                                     integer<short>(MPI_SHORT),
                                     integer<unsigned short>(MPI_UNSIGNED_SHORT),
                                     integer<int>(MPI_INT),
                                     integer<unsigned>(MPI_UNSIGNED),
                                     integer<long>(MPI_LONG),
                                     integer<unsigned long>(MPI_UNSIGNED_LONG),
                                     integer<long long>(MPI_LONG_LONG),
                                     integer<unsigned long long>(MPI_UNSIGNED_LONG_LONG),
                                     integer<int8_t>(MPI_INT8_T),
                                     integer<uint8_t>(MPI_UINT8_T),
                                     integer<int16_t>(MPI_INT16_T),
                                     integer<uint16_t>(MPI_UINT16_T),
                                     integer<int32_t>(MPI_INT32_T),
                                     integer<uint32_t>(MPI_UINT32_T),
                                     integer<int64_t>(MPI_INT64_T),
                                     integer<uint64_t>(MPI_UINT64_T),
                                     integer<bool>(MPI_C_BOOL, logical),
                                     integer<uint8_t>(MPI_BYTE, bitwise),
                                     {MPI_C_FLOAT_COMPLEX, complex32, arithmetic},
                                     {MPI_C_DOUBLE_COMPLEX, complex64, arithmetic},
                                     {MPI_SHORT_INT, short_int, locating},
                                     {MPI_2INT, int_int, locating},
                                     {MPI_LONG_INT, long_int, locating},
                                     {MPI_FLOAT_INT, float_int, locating},
                                     {MPI_DOUBLE_INT, double_int, locating},
                                     integer<int32_t>(MPI_INTEGER, real | bitwise),
                                     integer<int64_t>(MPI_INTEGER8, real | bitwise),
                                     {MPI_REAL, float32, real},
                                     {MPI_REAL8, float64, real},
                                     {MPI_DOUBLE_PRECISION, float64, real},
                                     {MPI_COMPLEX, complex32, arithmetic},
                                     {MPI_DOUBLE_COMPLEX, complex64, arithmetic},
                                     {MPI_2INTEGER, int_int, locating},
                                     {MPI_2REAL, float_float, locating},
                                     {MPI_2DOUBLE_PRECISION, double_double, locating}};
    const auto* const found = std::ranges::find(all, handle, &known_type::handle);
    // Fortran's may have other sizes, or be missing.
    return found != std::end(all) && handle != MPI_DATATYPE_NULL &&
                   extent_of(handle) == static_cast<ptrdiff_t>(facts_of(found->element).extent)
               ? found
               : nullptr;
}

} // namespace

std::optional<kernel_operation> kernel_operation::find(MPI_Datatype type, MPI_Op op)
{
    using namespace kernels;
    const known_type* const known = find_type(type);
    if (known == nullptr) {
        return std::nullopt;
    }
    const std::tuple<MPI_Op, family, kernels::operation> all[] = {
        {MPI_SUM, arithmetic, op_sum},
        {MPI_PROD, arithmetic, op_product},
        {MPI_MAX, ordering, known->is_signed ? op_signed_max : op_max},
        {MPI_MIN, ordering, known->is_signed ? op_signed_min : op_min},
        {MPI_LAND, logical, op_logical_and},
        {MPI_LOR, logical, op_logical_or},
        {MPI_LXOR, logical, op_logical_xor},
        {MPI_BAND, bitwise, op_and},
        {MPI_BOR, bitwise, op_or},
        {MPI_BXOR, bitwise, op_xor},
        {MPI_MAXLOC, locating, op_max},
        {MPI_MINLOC, locating, op_min}};
    for (const auto& [handle, its_family, in_kernel] : all) {
        if (handle == op && (known->families & its_family) != 0) {
            return kernel_operation{known->element, in_kernel};
        }
    }
    return std::nullopt;
}

const device* kernel_operation::device_for(core& parts, const void* array, size_t count) const
{
    const element_facts& facts = facts_of(element);
    const auto address = reinterpret_cast<uintptr_t>(array);
    const allocation memory = parts.memory.verify(address);
    return memory.where.kind == memory_kind::device && memory.takes_kernels() &&
                   memory.contains(address, (count - 1) * facts.extent + facts.true_extent) &&
                   address % facts.alignment == 0 &&
                   parts.modules.is_possible(*memory.where.owner, facts.module)
               ? memory.where.owner
               : nullptr;
}

} // namespace ucxze::mpi
