// Every predefined operation on every type that takes it.
#include "test/mpi/table/scene.h"

namespace ucxze::test
{
namespace
{

struct family {
    std::vector<MPI_Datatype> types;
    std::vector<MPI_Op> ops;
};

std::vector<family> families()
{
    return {{{MPI_SIGNED_CHAR, MPI_UNSIGNED_CHAR, MPI_SHORT, MPI_UNSIGNED_SHORT, MPI_INT,
              MPI_UNSIGNED, MPI_LONG, MPI_UNSIGNED_LONG, MPI_LONG_LONG, MPI_UNSIGNED_LONG_LONG,
              MPI_INT8_T, MPI_UINT8_T, MPI_INT16_T, MPI_UINT16_T, MPI_INT32_T, MPI_UINT32_T,
              MPI_INT64_T, MPI_UINT64_T},
             {MPI_MAX, MPI_MIN, MPI_SUM, MPI_PROD, MPI_LAND, MPI_LOR, MPI_LXOR, MPI_BAND, MPI_BOR,
              MPI_BXOR}},
            {{MPI_INTEGER, MPI_INTEGER1, MPI_INTEGER2, MPI_INTEGER4, MPI_INTEGER8, MPI_AINT,
              MPI_COUNT, MPI_OFFSET},
             {MPI_MAX, MPI_MIN, MPI_SUM, MPI_PROD, MPI_BAND, MPI_BOR, MPI_BXOR}},
            {{MPI_FLOAT, MPI_DOUBLE, MPI_LONG_DOUBLE, MPI_REAL, MPI_REAL4, MPI_REAL8,
              MPI_DOUBLE_PRECISION},
             {MPI_MAX, MPI_MIN, MPI_SUM, MPI_PROD}},
            {{MPI_C_FLOAT_COMPLEX, MPI_C_DOUBLE_COMPLEX, MPI_C_LONG_DOUBLE_COMPLEX,
              MPI_CXX_FLOAT_COMPLEX, MPI_CXX_DOUBLE_COMPLEX, MPI_CXX_LONG_DOUBLE_COMPLEX,
              MPI_COMPLEX, MPI_DOUBLE_COMPLEX},
             {MPI_SUM, MPI_PROD}},
            {{MPI_C_BOOL, MPI_CXX_BOOL, MPI_LOGICAL}, {MPI_LAND, MPI_LOR, MPI_LXOR}},
            {{MPI_BYTE}, {MPI_BAND, MPI_BOR, MPI_BXOR}},
            {{MPI_FLOAT_INT, MPI_DOUBLE_INT, MPI_LONG_INT, MPI_2INT, MPI_SHORT_INT,
              MPI_LONG_DOUBLE_INT, MPI_2REAL, MPI_2DOUBLE_PRECISION, MPI_2INTEGER},
             {MPI_MAXLOC, MPI_MINLOC}}};
}

std::string name_of(MPI_Datatype type)
{
    char name[MPI_MAX_OBJECT_NAME];
    int length = 0;
    MPI_Type_get_name(type, name, &length);
    return name;
}

/// Bytes that are finite numbers in every floating-point format, or truth values.
byte_vector operands(const std::string& type, size_t bytes, uint64_t seed)
{
    const auto is = [&](const char* part) { return type.find(part) != std::string::npos; };
    byte_vector made = pattern(seed * 100 + rank, bytes);
    for (size_t at = 0; at < bytes; ++at) {
        if (is("BOOL") || is("LOGICAL")) {
            made[at] &= is("BOOL") || at % 4 == 0 ? 1 : 0;
        } else if (is("LONG_DOUBLE")) {
            made[at] = at % 16 == 7 ? made[at] | 0x80 : at % 16 == 9 ? 0x3f : made[at];
        } else if (at % 4 == 3) {
            made[at] = (made[at] & 0x80) | 0x3f;
        }
    }
    return made;
}

SUITE_TAGS(operations, "exhaustive");

TEST(operations, every_predefined_one_on_every_type)
{
    constexpr int count = 37;
    for (const family& each : families()) {
        for (MPI_Datatype type : each.types) {
            const std::string name = name_of(type);
            MPI_Aint start = 0, extent = 0;
            MPI_Type_get_extent(type, &start, &extent);
            TRACE(name);
            expect_as_on_host([&](scene& stage) {
                if (name.find("LONG_DOUBLE") != std::string::npos) {
                    stage.holds_long_doubles();
                }
                const uint8_t* const sent = stage.buffer(operands(name, count * extent, 1));
                for (MPI_Op op : each.ops) {
                    MPI_Request request = MPI_REQUEST_NULL;
                    MPI_Iallreduce(sent, stage.buffer(count * extent), count, type, op, world,
                                   &request);
                    MPI_Wait(&request, MPI_STATUS_IGNORE);
                    MPI_Reduce_local(sent, stage.buffer(operands(name, count * extent, 2)), count,
                                     type, op);
                }
            });
        }
    }
}

TEST_TAGS(operations, a_kernel_gives_the_hosts_bits_on_long_arrays, "interposer");
TEST(operations, a_kernel_gives_the_hosts_bits_on_long_arrays)
{
    SKIP_UNLESS_KERNELS_RUN();
    constexpr int count = 4099;
    for (const family& each : families()) {
        for (MPI_Datatype type : each.types) {
            const std::string name = name_of(type);
            TRACE(name);
            MPI_Aint start = 0, extent = 0;
            MPI_Type_get_extent(type, &start, &extent);
            const byte_vector given = operands(name, count * extent, 1);
            app_buffer input(own(ze_device), given.size());
            app_buffer both(own(ze_device), given.size());
            input.write(given);
            for (MPI_Op op :
                 name.find("LONG_DOUBLE") == std::string::npos ? each.ops : std::vector<MPI_Op>{}) {
                byte_vector expected = operands(name, count * extent, 2);
                // Some are equal, and some are zero.
                std::copy_n(given.begin(), 9 * extent, expected.begin());
                std::fill_n(expected.begin(), 3 * extent, 0);
                both.write(expected);
                // One at a time, since Open MPI's vector code saturates small sums.
                for (MPI_Aint at = 0; at < count * extent; at += extent) {
                    MPI_Reduce_local(&given[at], &expected[at], 1, type, op);
                }
                const uint64_t before = event_count("kernel_reductions");
                MPI_Reduce_local(input.data(), both.data(), count, type, op);
                wait_for_service();
                if (event_count("kernel_reductions") > before) {
                    EXPECT_HOLDS(both, expected);
                }
            }
        }
    }
    EXPECT_GT(event_count("kernel_reductions"), 100U);
}

} // namespace
} // namespace ucxze::test
