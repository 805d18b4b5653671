#include "mpi/interposer/intercept.h"

#include "base/util/log.h"
#include "mpi/ompi/library.h"

#include <list>

namespace ucxze::mpi
{
namespace
{

std::atomic<lazy_core*> reference{nullptr};

struct freed_list {
    std::mutex mutex;
    std::list<std::pair<MPI_Request, std::shared_ptr<pending_call>>> requests;
    std::atomic<bool> is_empty{true};

    static freed_list& get()
    {
        static auto& only = *new freed_list;
        return only;
    }
};

} // namespace

entry_point* calls::entry_points = nullptr;

core* gpu_core()
{
    lazy_core* const held = reference.load(std::memory_order_acquire);
    return held != nullptr ? held->find() : nullptr;
}

void open_gpu_core()
{
    reference = new lazy_core;
}

void close_gpu_core()
{
    drop_pending_calls();
    delete reference.exchange(nullptr);
}

bool mpi_reaches_gpu_memory()
{
    static const bool answer = ompi::has_our_accelerator();
    return answer;
}

void report_failure(std::string_view call, const std::exception& failure)
{
    ucs_error("ucx-ze: in %s, %s", std::string(call).c_str(), failure.what());
    failure_trap::note_failure();
}

void defer(staging&& staged, mpi_object& on, const ending& ends, const MPI_Request* request)
{
    const auto call = std::make_shared<pending_call>(std::move(staged), on, ends);
    if (ends.is_persistent) {
        return pending_requests::add(*request, call);
    }
    call->start();
    if (ends.with_object) {
        pending_accesses::add(call);
    }
    if (request == nullptr) {
        return;
    }
    // Requests that are complete from the start may all have one handle.
    int is_complete = 0;
    MPI_Status status{};
    calls::Request_get_status::real(*request, &is_complete, &status);
    if (is_complete == 0) {
        return pending_requests::add(*request, call);
    }
    completed_calls done;
    done.add(call, &status);
    done.upload(on);
}

int completing_accesses(std::string_view call, mpi_object on, std::optional<int> target,
                        const MPI_Status* status, const std::function<int()>& real)
{
    return raising_failures(call, on, [&] {
        // Another thread may add some meanwhile, which this call does not complete.
        const auto earlier = pending_accesses::find(on, target);
        const int result = real();
        if (result == MPI_SUCCESS && !earlier.empty()) {
            completed_calls done;
            for (const auto& each : earlier) {
                done.add(each, status);
            }
            done.upload(on);
        }
        return result;
    });
}

void freed_requests::add(MPI_Request request, std::shared_ptr<pending_call> call)
{
    freed_list& all = freed_list::get();
    const std::lock_guard lock(all.mutex);
    all.requests.emplace_back(request, std::move(call));
    all.is_empty = false;
}

// After every call, since any may tell the application that such a receive has ended.
void freed_requests::poll(mpi_object& failed_on)
{
    freed_list& all = freed_list::get();
    thread_local bool is_polling = false; // MPI's progress may call a wrapper
    if (all.is_empty.load(std::memory_order_relaxed) || std::exchange(is_polling, true)) {
        return;
    }
    completed_calls done;
    const std::lock_guard lock(all.mutex);
    all.requests.remove_if([&](auto& freed) {
        int is_complete = 0;
        MPI_Status status{};
        calls::Test::real(&freed.first, &is_complete, &status);
        if (is_complete != 0) {
            done.add(freed.second, &status);
        }
        if (is_complete != 0 && freed.second->ends.is_persistent) {
            calls::Request_free::real(&freed.first);
        }
        return is_complete != 0;
    });
    is_polling = false;
    done.upload(failed_on);
    all.is_empty = all.requests.empty();
}

std::vector<std::shared_ptr<pending_call>> freed_requests::give_up()
{
    std::vector<std::shared_ptr<pending_call>> held;
    for (auto& [request, call] : std::exchange(freed_list::get().requests, {})) {
        calls::Request_free::real(&request);
        held.push_back(call);
    }
    return held;
}

} // namespace ucxze::mpi
