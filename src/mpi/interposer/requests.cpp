// Starting and completing requests, which is when their staged buffers are copied.
#include "mpi/interposer/device_collectives.h"
#include "mpi/interposer/intercept.h"

namespace ucxze::mpi
{
namespace
{

// The staged calls among the requests of one wait or test.
class watched_requests
{
public:
    watched_requests(int count, const MPI_Request* requests) : requests_(requests)
    {
        for (int index = 0; requests != nullptr && index < count && !pending_requests::is_empty();
             ++index) {
            if (auto call = pending_requests::take_unless_persistent(requests[index])) {
                calls_.resize(count);
                calls_[index] = std::move(call);
            }
        }
    }
    watched_requests(const watched_requests&) = delete;
    watched_requests& operator=(const watched_requests&) = delete;
    ~watched_requests()
    {
        for (size_t index = 0; index < calls_.size(); ++index) {
            if (calls_[index] && !calls_[index]->ends.is_persistent &&
                requests_[index] != MPI_REQUEST_NULL) {
                pending_requests::add(requests_[index], calls_[index]);
            }
        }
    }

    // We need the statuses even if the application does not.
    MPI_Status* statuses(MPI_Status* given, int count)
    {
        if (calls_.empty() || (given != MPI_STATUS_IGNORE && given != MPI_STATUSES_IGNORE)) {
            return given;
        }
        own_statuses_.resize(count);
        return own_statuses_.data();
    }

    void note_complete(int index, const MPI_Status* statuses, int position)
    {
        if (index >= 0 && static_cast<size_t>(index) < calls_.size() && calls_[index]) {
            done_.add(calls_[index], statuses + position);
        }
    }

    bool is_empty() const { return calls_.empty(); }
    void upload(mpi_object& failed_on) { done_.upload(failed_on); }

private:
    const MPI_Request* const requests_;
    std::vector<std::shared_ptr<pending_call>> calls_;
    std::vector<MPI_Status> own_statuses_;
    completed_calls done_;
};

template <typename Call, typename Work>
int watching(int count, const MPI_Request* requests, Work work)
{
    mpi_object on = mpi_object::world();
    return raising_failures(Call::name, on, [&] {
        watched_requests watched(count, requests);
        const int result = work(watched);
        watched.upload(on);
        return result;
    });
}

// A wait has no flag, and always completes.
bool is_set()
{
    return true;
}

bool is_set(const int* flag)
{
    return flag != nullptr && *flag != 0;
}

template <typename Call, typename... Flag>
int one(MPI_Request* request, MPI_Status* status, Flag... flag)
{
    return watching<Call>(1, request, [&](watched_requests& watched) {
        status = watched.statuses(status, 1);
        int result = MPI_SUCCESS;
        if constexpr (is_named<Call>("_get_status")) {
            result = Call::real(*request, flag..., status);
        } else {
            result = Call::real(request, flag..., status);
        }
        watched.note_complete(is_set(flag...) ? 0 : -1, status, 0);
        return result;
    });
}

template <typename Call>
int wait_one(MPI_Request* request, MPI_Status* status)
{
    return one<Call>(request, status);
}

template <typename Call>
int test_one(MPI_Request* request, int* flag, MPI_Status* status)
{
    return one<Call>(request, status, flag);
}

template <typename Call>
int get_status(MPI_Request request, int* flag, MPI_Status* status)
{
    return one<Call>(&request, status, flag);
}

template <typename Call, typename Request, typename... Flag>
int any(int count, Request* requests, int* index, MPI_Status* status, Flag... flag)
{
    return watching<Call>(count, requests, [&](watched_requests& watched) {
        status = watched.statuses(status, 1);
        const int result = Call::real(count, requests, index, flag..., status);
        watched.note_complete(index != nullptr && is_set(flag...) ? *index : -1, status, 0);
        return result;
    });
}

template <typename Call>
int wait_any(int count, MPI_Request* requests, int* index, MPI_Status* status)
{
    return any<Call>(count, requests, index, status);
}

template <typename Call, typename Request>
int test_any(int count, Request* requests, int* index, int* flag, MPI_Status* status)
{
    return any<Call>(count, requests, index, status, flag);
}

template <typename Call, typename Request, typename... Flag>
int all(int count, Request* requests, MPI_Status* statuses, Flag... flag)
{
    return watching<Call>(count, requests, [&](watched_requests& watched) {
        statuses = watched.statuses(statuses, count);
        const int result = Call::real(count, requests, flag..., statuses);
        for (int index = 0; index < count && !watched.is_empty(); ++index) {
            if (result == MPI_SUCCESS
                    ? is_set(flag...)
                    : result == MPI_ERR_IN_STATUS && statuses[index].MPI_ERROR != MPI_ERR_PENDING) {
                watched.note_complete(index, statuses, index);
            }
        }
        return result;
    });
}

template <typename Call>
int wait_all(int count, MPI_Request* requests, MPI_Status* statuses)
{
    return all<Call>(count, requests, statuses);
}

template <typename Call, typename Request>
int test_all(int count, Request* requests, int* flag, MPI_Status* statuses)
{
    return all<Call>(count, requests, statuses, flag);
}

template <typename Call, typename Request>
int complete_some(int count, Request* requests, int* done, int* indices, MPI_Status* statuses)
{
    return watching<Call>(count, requests, [&](watched_requests& watched) {
        statuses = watched.statuses(statuses, count);
        const int result = Call::real(count, requests, done, indices, statuses);
        for (int position = 0;
             (result == MPI_SUCCESS || result == MPI_ERR_IN_STATUS) && position < *done;
             ++position) {
            watched.note_complete(indices[position], statuses, position);
        }
        return result;
    });
}

template <typename Call, typename Real>
int starting(int count, const MPI_Request* requests, Real real)
{
    mpi_object on = mpi_object::world();
    return raising_failures(Call::name, on, [&] {
        for (int index = 0; requests != nullptr && index < count; ++index) {
            if (const auto call = pending_requests::find(requests[index])) {
                on = call->on;
                call->staged.download(0, call->ends.is_partitioned ? 0 : SIZE_MAX);
                call->start();
            }
        }
        return real();
    });
}

template <typename Call>
int start(MPI_Request* request)
{
    return starting<Call>(1, request, [&] { return Call::real(request); });
}

template <typename Call>
int start_all(int count, MPI_Request* requests)
{
    return starting<Call>(count, requests, [&] { return Call::real(count, requests); });
}

template <typename Call>
int free_request(MPI_Request* request)
{
    std::shared_ptr<pending_call> call =
        request != nullptr ? pending_requests::find(*request) : nullptr;
    if (call) {
        pending_requests::erase(*request);
    }
    // A window holds its own accesses.
    if (!call || call->ends.with_object || call->is_uploaded.empty()) {
        return Call::real(request);
    }
    freed_requests::add(std::exchange(*request, MPI_REQUEST_NULL), std::move(call));
    return MPI_SUCCESS;
}

// Calls work(the staged call, or null).
template <typename Call, typename Work>
int with_partitions(MPI_Request request, Work work)
{
    const std::shared_ptr<pending_call> call = pending_requests::find(request);
    mpi_object on = call ? call->on : mpi_object::world();
    return raising_failures(Call::name, on, [&] { return work(call.get()); });
}

void download_partitions(const pending_call* call, int first, int last)
{
    if (call != nullptr && first >= 0 && first <= last &&
        static_cast<size_t>(last) < call->staged.part_count()) {
        call->staged.download(first, last - first + 1);
    }
}

template <typename Call>
int partition_ready(int partition, MPI_Request request)
{
    return with_partitions<Call>(request, [&](const pending_call* call) {
        download_partitions(call, partition, partition);
        return Call::real(partition, request);
    });
}

template <typename Call>
int range_ready(int first, int last, MPI_Request request)
{
    return with_partitions<Call>(request, [&](const pending_call* call) {
        download_partitions(call, first, last);
        return Call::real(first, last, request);
    });
}

template <typename Call, typename Partition>
int list_ready(int count, Partition* partitions, MPI_Request request)
{
    return with_partitions<Call>(request, [&](const pending_call* call) {
        for (int index = 0; index < count; ++index) {
            download_partitions(call, partitions[index], partitions[index]);
        }
        return Call::real(count, partitions, request);
    });
}

template <typename Call>
int partition_arrived(MPI_Request request, int partition, int* flag)
{
    return with_partitions<Call>(request, [&](pending_call* call) {
        const int result = Call::real(request, partition, flag);
        if (result == MPI_SUCCESS && *flag != 0 && call != nullptr && partition >= 0) {
            upload_partition(*call, partition);
        }
        return result;
    });
}

// The application's attributes are deleted within it, and their callbacks may still communicate.
template <typename Call>
int finalize()
{
    auto still_sent = freed_requests::give_up();
    const int result = Call::real();
    still_sent.clear();
    device_collectives::free_scratch();
    close_gpu_core();
    return result;
}

} // namespace

void add_request_wrappers(calls::wrapper_table& table)
{
    UCXZE_REQUEST_CALLS(UCXZE_ADD_WRAPPER)
}

} // namespace ucxze::mpi
