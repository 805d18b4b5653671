#include "mpi/interposer/pending.h"

#include <unordered_map>

namespace ucxze::mpi
{
namespace
{

// A call is released outside the lock, since that may free a datatype.
struct tables {
    std::mutex mutex;
    std::unordered_map<MPI_Request, std::shared_ptr<pending_call>> by_request;
    std::atomic<size_t> request_count{0};
    std::unordered_map<uintptr_t, std::vector<std::shared_ptr<pending_call>>> by_object;
    // For calls that several threads may complete at once. Taken before `mutex`.
    std::mutex shared_uploads;

    static tables& get()
    {
        static auto& only = *new tables;
        return only;
    }

    std::shared_ptr<pending_call> replace(MPI_Request request, std::shared_ptr<pending_call> call)
    {
        const bool is_erased = call == nullptr;
        by_request[request].swap(call);
        if (is_erased) {
            by_request.erase(request);
        }
        request_count = by_request.size();
        return call;
    }

    // Drops the accesses that are complete. The caller holds `shared_uploads`.
    void prune(mpi_object on)
    {
        const std::lock_guard lock(mutex);
        auto& calls = by_object[on.handle];
        std::erase_if(calls, [](const auto& call) { return call->is_uploaded.empty(); });
        if (calls.empty()) {
            by_object.erase(on.handle);
        }
    }
};

} // namespace

void pending_call::start()
{
    is_uploaded.assign(staged.part_count(), 0);
}

void completed_calls::add(const std::shared_ptr<pending_call>& call, const MPI_Status* status)
{
    int is_cancelled = 0;
    if (call->ends.may_be_cancelled) {
        check_mpi(PMPI_Test_cancelled(status, &is_cancelled));
    }
    calls_.emplace_back(call, is_cancelled != 0        ? 0
                              : call->ends.with_status ? bytes_in(*status)
                                                       : PTRDIFF_MAX);
}

void completed_calls::upload(mpi_object& failed_on)
{
    if (calls_.empty()) {
        return;
    }
    std::unique_lock lock(tables::get().shared_uploads, std::defer_lock);
    if (std::ranges::any_of(calls_, [](const auto& each) {
            return each.first->ends.with_object || each.first->ends.is_partitioned;
        })) {
        lock.lock();
    }
    const mpi_object otherwise = std::exchange(failed_on, calls_.front().first->on);
    const copy_streams::loan copies = calls_.front().first->staged.parts().streams.borrow();
    for (const auto& [call, bytes] : calls_) {
        const std::vector<uint8_t> is_uploaded = std::exchange(call->is_uploaded, {});
        for (size_t part = 0; part < is_uploaded.size(); ++part) {
            if (is_uploaded[part] == 0) {
                call->staged.post_upload(*copies, part, bytes);
            }
        }
    }
    uintptr_t pruned = 0;
    for (const auto& [call, bytes] : calls_) {
        if (call->ends.with_object && std::exchange(pruned, call->on.handle) != call->on.handle) {
            tables::get().prune(call->on);
        }
    }
    copies->finish();
    failed_on = otherwise;
}

void upload_partition(pending_call& call, size_t partition)
{
    const std::lock_guard lock(tables::get().shared_uploads);
    if (partition < call.is_uploaded.size() && std::exchange(call.is_uploaded[partition], 1) == 0) {
        const copy_streams::loan copies = call.staged.parts().streams.borrow();
        call.staged.post_upload(*copies, partition, PTRDIFF_MAX);
        copies->finish();
    }
}

bool pending_requests::is_empty()
{
    return tables::get().request_count == 0;
}

void pending_requests::add(MPI_Request request, std::shared_ptr<pending_call> call)
{
    const std::lock_guard lock(tables::get().mutex);
    call = tables::get().replace(request, std::move(call));
}

void pending_requests::erase(MPI_Request request)
{
    add(request, nullptr);
}

std::shared_ptr<pending_call> pending_requests::find(MPI_Request request)
{
    tables& all = tables::get();
    if (is_empty()) {
        return nullptr;
    }
    const std::lock_guard lock(all.mutex);
    const auto found = all.by_request.find(request);
    return found != all.by_request.end() ? found->second : nullptr;
}

std::shared_ptr<pending_call> pending_requests::take_unless_persistent(MPI_Request request)
{
    std::shared_ptr<pending_call> call = find(request);
    if (call && !call->ends.is_persistent) {
        erase(request);
    }
    return call;
}

void pending_accesses::add(std::shared_ptr<pending_call> call)
{
    const std::lock_guard lock(tables::get().mutex);
    tables::get().by_object[call->on.handle].push_back(std::move(call));
}

std::vector<std::shared_ptr<pending_call>> pending_accesses::find(mpi_object on,
                                                                  std::optional<int> target)
{
    tables& all = tables::get();
    std::vector<std::shared_ptr<pending_call>> chosen;
    const std::lock_guard lock(all.mutex);
    if (const auto found = all.by_object.find(on.handle); found != all.by_object.end()) {
        std::ranges::copy_if(found->second, std::back_inserter(chosen), [&](const auto& call) {
            return !target || call->ends.target == *target;
        });
    }
    return chosen;
}

void drop_pending_calls()
{
    tables& all = tables::get();
    all.by_request.clear();
    all.request_count = 0;
    all.by_object.clear();
}

} // namespace ucxze::mpi
