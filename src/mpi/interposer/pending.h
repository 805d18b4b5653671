// Staged calls that return before they are complete, by what completes them: a request, or a
// synchronisation of their window or file. Any thread may call.
#pragma once

#include "mpi/interposer/staging.h"

namespace ucxze::mpi
{

// The communicator, window or file that a call is made on.
struct mpi_object {
    static mpi_object comm(MPI_Comm handle)
    {
        return of<MPI_Comm, PMPI_Comm_call_errhandler>(handle);
    }
    static mpi_object window(MPI_Win handle)
    {
        return of<MPI_Win, PMPI_Win_call_errhandler>(handle);
    }
    static mpi_object file(MPI_File handle)
    {
        return of<MPI_File, PMPI_File_call_errhandler>(handle);
    }
    static mpi_object world() { return comm(MPI_COMM_WORLD); }

    uintptr_t handle;
    int (*call_error_handler)(uintptr_t handle, int code);

private:
    // A handle is a pointer in one MPI, and an int in another.
    template <typename Handle, int (*Handler)(Handle, int)>
    static mpi_object of(Handle handle)
    {
        return {(uintptr_t)handle,
                [](uintptr_t same, int code) { return Handler((Handle)same, code); }};
    }
};

// How a staged call ends.
struct ending {
    bool with_status = false;      // which says how much of its buffer was written
    bool may_be_cancelled = false; // no other call's status says whether it was
    bool is_persistent = false;
    bool is_partitioned = false;
    bool with_object = false;   // a synchronisation of its window or file completes it
    int target = MPI_PROC_NULL; // of a one-sided call
};

struct pending_call {
    pending_call(staging staged, mpi_object on, ending ends)
        : staged(std::move(staged)), on(on), ends(ends)
    {
    }

    // Makes it active, with nothing uploaded.
    void start();

    const staging staged;
    const mpi_object on;
    const ending ends;
    std::vector<uint8_t> is_uploaded; // for each part; empty while it is inactive
};

// Uploads what some calls have received, together.
class completed_calls
{
public:
    // The status may be null if the call does not end with one.
    void add(const std::shared_ptr<pending_call>& call, const MPI_Status* status);
    // Throws if a copy has failed, and then sets `failed_on`.
    void upload(mpi_object& failed_on);

private:
    std::vector<std::pair<std::shared_ptr<pending_call>, ptrdiff_t>> calls_;
};

// For a partition that has arrived before the rest. It is not uploaded again.
void upload_partition(pending_call& call, size_t partition);

namespace pending_requests
{

bool is_empty();
void add(MPI_Request request, std::shared_ptr<pending_call> call);
std::shared_ptr<pending_call> find(MPI_Request request);
// For a call that may free the request, whose handle another thread could get at once.
std::shared_ptr<pending_call> take_unless_persistent(MPI_Request request);
void erase(MPI_Request request);

} // namespace pending_requests

namespace pending_accesses
{

void add(std::shared_ptr<pending_call> call);
// Those on a window or file, or only those with one target.
std::vector<std::shared_ptr<pending_call>> find(mpi_object on, std::optional<int> target = {});

} // namespace pending_accesses

// Before the core closes.
void drop_pending_calls();

} // namespace ucxze::mpi
