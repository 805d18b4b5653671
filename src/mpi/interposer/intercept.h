// What every wrapper does around MPI's own function. Any thread may call.
#pragma once

#include "base/transfer/failure_trap.h"
#include "mpi/interposer/pending.h"

#include <string_view>

namespace ucxze::mpi
{

// Null while this process can have no GPU memory, and after MPI_Finalize.
core* gpu_core();
void open_gpu_core();
void close_gpu_core();

// Whether the MPI library copies a GPU's memory with our help, where it copies a buffer itself.
bool mpi_reaches_gpu_memory();

namespace calls
{

enum class id : size_t {
#define UCXZE_ID(name, wrapper) name,
    UCXZE_ALL_CALLS(UCXZE_ID) count
};

extern entry_point* entry_points;

template <id Id, typename Function>
struct call {
    template <typename... Arguments>
    static int real(Arguments... arguments)
    {
        return reinterpret_cast<Function*>(entry_points[static_cast<size_t>(Id)].real)(
            arguments...);
    }
};

#define UCXZE_CALL(which, wrapper)                                                                 \
    struct which : call<id::which, decltype(PMPI_##which)> {                                       \
        static constexpr std::string_view name = "MPI_" #which;                                    \
    };
UCXZE_ALL_CALLS(UCXZE_CALL)

using wrapper_table = std::array<void*, static_cast<size_t>(id::count)>;

// The function's type gives a wrapper the rest of its template's arguments.
#define UCXZE_ADD_WRAPPER(name, wrapper)                                                           \
    table[static_cast<size_t>(calls::id::name)] =                                                  \
        reinterpret_cast<void*>(static_cast<decltype(&PMPI_##name)>(wrapper<calls::name>));

} // namespace calls

void add_point_to_point_wrappers(calls::wrapper_table& table);
void add_packing_wrappers(calls::wrapper_table& table);
void add_request_wrappers(calls::wrapper_table& table);
void add_collective_wrappers(calls::wrapper_table& table);
void add_one_sided_wrappers(calls::wrapper_table& table);
void add_file_wrappers(calls::wrapper_table& table);

template <typename Call>
constexpr bool is_named(std::string_view part)
{
    return Call::name.find(part) != std::string_view::npos;
}

// Requests that the application has freed while we still hold their buffers.
namespace freed_requests
{
void add(MPI_Request request, std::shared_ptr<pending_call> call);
void poll(mpi_object& failed_on);
// Frees them. Their buffers last as long as the result.
std::vector<std::shared_ptr<pending_call>> give_up();
} // namespace freed_requests

void report_failure(std::string_view call, const std::exception& failure);

// A failed copy during `work`, ours or one that UCP or MPI made, becomes an error on `on`, which
// `work` may change. An exception of the application's own passes.
template <typename Work>
int raising_failures(std::string_view call, mpi_object& on, Work work)
{
    int result = MPI_SUCCESS;
    bool has_failed = false;
    {
        failure_trap trap;
        try {
            result = work();
            freed_requests::poll(on);
        } catch (const error& failure) {
            report_failure(call, failure);
        } catch (const std::bad_alloc& failure) {
            report_failure(call, failure);
        }
        has_failed = trap.take_failure();
    }
    if (!has_failed || result != MPI_SUCCESS) {
        return result;
    }
    on.call_error_handler(on.handle, MPI_ERR_OTHER);
    return MPI_ERR_OTHER;
}

// For a call that MPI has taken. `request` may be null.
void defer(staging&& staged, mpi_object& on, const ending& ends, const MPI_Request* request);

// `plan` stages the buffers that need it, which changes `arguments`.
template <typename Call, typename Plan, typename... Arguments>
int intercept(mpi_object on, ending ends, Plan plan, Arguments&... arguments)
{
    core* const parts = gpu_core();
    if (parts == nullptr) {
        return Call::real(arguments...);
    }
    return raising_failures(Call::name, on, [&] {
        staging staged(*parts);
        plan(staged);
        if (staged.is_empty()) {
            return Call::real(arguments...);
        }
        ends.is_persistent = is_named<Call>("_init");
        if (!ends.is_persistent) {
            staged.download();
        }
        auto& last = std::get<sizeof...(Arguments) - 1>(std::tie(arguments...));
        using last_type = std::remove_reference_t<decltype(last)>;
        if constexpr (std::is_same_v<last_type, MPI_Status*>) {
            MPI_Status own{};
            MPI_Status* const given = std::exchange(last, last == MPI_STATUS_IGNORE ? &own : last);
            const int result = Call::real(arguments...);
            const MPI_Status& status = *std::exchange(last, given);
            int kind = result;
            // A truncated message has filled the buffer.
            if (result == MPI_SUCCESS ||
                (PMPI_Error_class(result, &kind), kind == MPI_ERR_TRUNCATE)) {
                staged.upload(bytes_in(status));
            }
            return result;
        } else {
            const int result = Call::real(arguments...);
            const MPI_Request* request = nullptr;
            if constexpr (std::is_same_v<last_type, MPI_Request*>) {
                request = last;
            }
            if (result == MPI_SUCCESS) {
                request != nullptr || ends.with_object ? defer(std::move(staged), on, ends, request)
                                                       : staged.upload();
            }
            return result;
        }
    });
}

// Calls a function that completes the accesses to a window or file, or those to one target.
int completing_accesses(std::string_view call, mpi_object on, std::optional<int> target,
                        const MPI_Status* status, const std::function<int()>& real);

} // namespace ucxze::mpi
