// The library that is preloaded. It may land in any program, with any MPI or none, so it needs only
// libc and knows no MPI type: each function is a jump through a table. The first call fills that,
// and loads the wrappers if the MPI is the one that they were built for.
//
// It has the PMPI_ names too, since Fortran and profilers call those.
#include "base/util/next_definition.h"
#include "mpi/interposer/announcement.h"
#include "mpi/interposer/calls.h"

#include <pthread.h>

#include <climits>
#include <cstdio>
#include <cstdlib>
#include <cstring>

using ucxze::mpi::entry_point;

#define NAME_OF(name, wrapper) "PMPI_" #name,
constexpr const char* pmpi_names[] = {UCXZE_ALL_CALLS(NAME_OF)};
constexpr size_t call_count = sizeof pmpi_names / sizeof *pmpi_names;

extern "C" {
[[gnu::visibility("hidden")]] entry_point ucxze_entry_points[call_count];
[[gnu::visibility("hidden")]] void ucxze_fill_entry_points();
}

static_assert(sizeof(entry_point) == 32 && offsetof(entry_point, pmpi_target) == 8);

#define JUMPS(name, wrapper) "jump MPI_" #name ", 0; jump PMPI_" #name ", 8; .set at, at + 32\n"
asm(R"(
    .pushsection .text
    .macro jump name, member
    .globl \name
    .type \name, @function
    .p2align 4
\name:
1:  endbr64
    movq ucxze_entry_points + at + \member(%rip), %r11
    testq %r11, %r11
    jz 2f
    jmp *%r11
2:  leaq 1b(%rip), %r11
    jmp fill_and_retry
    .size \name, . - \name
    .endm

fill_and_retry:
    .irp saved, rdi, rsi, rdx, rcx, r8, r9, r11
    pushq %\saved
    .endr
    call ucxze_fill_entry_points
    .irp saved, r11, r9, r8, rcx, rdx, rsi, rdi
    popq %\saved
    .endr
    jmp *%r11

    .set at, 0
)" UCXZE_ALL_CALLS(JUMPS) ".popsection");

namespace
{

constexpr const char* wrappers_library = "libucx_ze_mpi_calls.so";

[[noreturn]] void report_missing()
{
    std::fputs("ucx-ze: the program has called an MPI function that its MPI does not have\n",
               stderr);
    std::abort();
}

Dl_info library_of(const void* address)
{
    Dl_info found{};
    dladdr(address, &found);
    return found;
}

void* find_mpi()
{
    return ucxze::scope_with("PMPI_Get_version");
}

void load_wrappers(void* mpi)
{
    void* const built_for = dlopen(UCXZE_MPI_SONAME, RTLD_LAZY | RTLD_NOLOAD);
    if (built_for == nullptr) {
        if (dlsym(mpi, "ompi_mpi_comm_world") != nullptr) {
            std::fprintf(stderr,
                         "ucx-ze: some MPI calls will crash on device memory, since the interposer "
                         "was built for %s; configure it with --with-mpi naming this MPI\n",
                         UCXZE_MPI_SONAME);
        }
        return;
    }
    const char* const ours = library_of(ucxze_entry_points).dli_fname;
    const char* const slash = std::strrchr(ours, '/');
    char path[PATH_MAX];
    std::snprintf(path, sizeof path, "%.*s%s",
                  slash != nullptr ? static_cast<int>(slash - ours + 1) : 0, ours,
                  wrappers_library);
    void* const wrappers = dlopen(path, RTLD_LAZY);
    if (wrappers == nullptr) {
        std::fprintf(stderr, "ucx-ze: some MPI calls will crash on device memory: %s\n", dlerror());
        return;
    }
    reinterpret_cast<decltype(&ucxze_mpi_attach)>(dlsym(wrappers, "ucxze_mpi_attach"))(
        ucxze_entry_points);
}

void fill()
{
    void* const mpi = find_mpi();
    for (size_t index = 0; index < call_count; ++index) {
        void* const real = dlsym(mpi, pmpi_names[index]);
        void* const next = dlsym(mpi, pmpi_names[index] + 1);
        const bool is_mpis_own =
            next == real || library_of(next).dli_fbase == library_of(real).dli_fbase;
        ucxze_entry_points[index].real =
            real != nullptr ? real : reinterpret_cast<void*>(report_missing);
        ucxze_entry_points[index].profiler = is_mpis_own ? nullptr : next;
    }
    load_wrappers(mpi);
    // Last, so that no other thread gets past wrappers that are needed already.
    const auto set_if_unset = [](void*& target, void* function) {
        void* unset = nullptr;
        __atomic_compare_exchange_n(&target, &unset, function, false, __ATOMIC_RELEASE,
                                    __ATOMIC_RELAXED);
    };
    for (entry_point& entry : ucxze_entry_points) {
        set_if_unset(entry.mpi_target, entry.profiler != nullptr ? entry.profiler : entry.real);
        set_if_unset(entry.pmpi_target, entry.real);
    }
}

template <typename... Arguments>
int announce_and_call(const char* name, Arguments... arguments)
{
    if (dlopen(UCXZE_MPI_SONAME, RTLD_LAZY | RTLD_NOLOAD) != nullptr) {
        ucxze::mpi::announcement::make();
    }
    void* const next = dlsym(find_mpi(), name);
    if (next == nullptr) {
        report_missing();
    }
    return reinterpret_cast<int (*)(Arguments...)>(next)(arguments...);
}

} // namespace

#define INITIALISERS(prefix)                                                                       \
    int prefix##Init(int* count, char*** arguments)                                                \
    {                                                                                              \
        return announce_and_call(#prefix "Init", count, arguments);                                \
    }                                                                                              \
    int prefix##Init_thread(int* count, char*** arguments, int required, int* provided)            \
    {                                                                                              \
        return announce_and_call(#prefix "Init_thread", count, arguments, required, provided);     \
    }
INITIALISERS(MPI_)
INITIALISERS(PMPI_)

void ucxze_fill_entry_points()
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, fill);
}
