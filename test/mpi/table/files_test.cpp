// MPI-IO. What each rank writes, it reads back in the same way.
#include "test/mpi/table/scene.h"

#include <unistd.h>

#include <filesystem>

namespace ucxze::test
{
namespace
{

class scratch_file
{
public:
    scratch_file()
    {
        const std::filesystem::path path = std::filesystem::temp_directory_path() /
                                           ("ucx-ze-" + std::to_string(from_rank(0, getpid())));
        CHECKED(MPI_File_open(world, path.c_str(),
                              MPI_MODE_CREATE | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE,
                              MPI_INFO_NULL, &handle) == MPI_SUCCESS);
        MPI_File_set_errhandler(handle, MPI_ERRORS_ARE_FATAL);
    }
    scratch_file(const scratch_file&) = delete;
    ~scratch_file() { MPI_File_close(&handle); }

    MPI_File handle = MPI_FILE_NULL;
};

constexpr MPI_Offset share = 100000;

struct access {
    MPI_File file;
    uint8_t* buffer;
    elements some;
    MPI_Status* status;

    /// For any of MPI's functions that take a buffer. `end` is that of a split one.
    template <class Function, class End = std::nullptr_t>
    void with(Function function, End end = nullptr) const
    {
        const auto call = [&](auto... last) {
            if constexpr (std::is_invocable_v<Function, MPI_File, uint8_t*, int, MPI_Datatype,
                                              decltype(last)...>) {
                MPI_File_seek(file, rank * share, MPI_SEEK_SET);
                function(file, buffer, some.count, some.type, last...);
            } else {
                function(file, rank * share, buffer, some.count, some.type, last...);
            }
        };
        MPI_Request request = MPI_REQUEST_NULL;
        if constexpr (!std::is_null_pointer_v<End>) {
            call();
            end(file, buffer, status);
        } else if constexpr (takes<Function, MPI_Request*>) {
            call(&request);
            MPI_Wait(&request, status);
        } else {
            call(status);
        }
    }

    template <class Function, class Last>
    static constexpr bool takes =
        std::is_invocable_v<Function, MPI_File, uint8_t*, int, MPI_Datatype, Last> ||
        std::is_invocable_v<Function, MPI_File, MPI_Offset, uint8_t*, int, MPI_Datatype, Last>;
};

struct way {
    const char* name;
    void (*write)(const access&);
    void (*read)(const access&);
    bool takes_turns = false;
};

#define WAY(prefix, suffix, ...)                                                                                                                                                \
    way                                                                                                                                                                         \
    {                                                                                                                                                                           \
#prefix "…" #suffix, [](const access& how) { how.with(MPI_File_##prefix##write##suffix); }, [](const access& how) { how.with(MPI_File_##prefix##read##suffix); }, __VA_ARGS__ \
    }
#define SPLIT_WAY(suffix)                                                                          \
    way                                                                                            \
    {                                                                                              \
        "split …" #suffix,                                                                         \
            [](const access& how) {                                                                \
                how.with(MPI_File_write##suffix##_begin, MPI_File_write##suffix##_end);            \
            },                                                                                     \
            [](const access& how) {                                                                \
                how.with(MPI_File_read##suffix##_begin, MPI_File_read##suffix##_end);              \
            }                                                                                      \
    }

SUITE_TAGS(files, "interposer");

TEST(files, each_way_to_write_and_read)
{
    const scratch_file file;
    for (const way& each :
         {WAY(, , false), WAY(, _at, false), WAY(, _all, false), WAY(, _at_all, false),
          WAY(, _ordered, false), WAY(, _shared, true), WAY(i, , false), WAY(i, _at, false),
          WAY(i, _all, false), WAY(i, _at_all, false), WAY(i, _shared, true), SPLIT_WAY(_all),
          SPLIT_WAY(_at_all), SPLIT_WAY(_ordered)}) {
        TRACE(each.name);
        for_each_shape([&](scene& stage, elements some) {
            MPI_File_set_size(file.handle, 0);
            for (const auto step : {each.write, each.read}) {
                MPI_File_seek_shared(file.handle, 0, MPI_SEEK_SET);
                uint8_t* const buffer = stage.buffer(some.count, some.type);
                for (int turn = 0; turn < (each.takes_turns ? ranks : 1); ++turn) {
                    if (!each.takes_turns || turn == rank) {
                        step({file.handle, buffer, some, MPI_STATUS_IGNORE});
                    }
                    MPI_Barrier(world);
                }
            }
        });
    }
}

TEST(files, a_read_past_the_end_leaves_the_rest_of_the_buffer_alone)
{
    const scratch_file file;
    expect_as_on_host([&](scene& stage) {
        const uint8_t* const written = stage.buffer(20);
        MPI_File_write_at_all(file.handle, 0, written, rank == 0 ? 5 : 0, MPI_INT,
                              MPI_STATUS_IGNORE);
        MPI_Barrier(world);
        MPI_Datatype type = stage.type(MPI_Type_vector, 9, 2, 3, MPI_INT);
        MPI_Status status;
        MPI_File_read_at(file.handle, 0, stage.buffer(1, type), 1, type, &status);
        stage.note(status, type);
        MPI_Barrier(world);
    });
}

} // namespace
} // namespace ucxze::test
