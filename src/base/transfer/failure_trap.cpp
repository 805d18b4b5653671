#include "base/transfer/failure_trap.h"

#include "base/util/log.h"

#include <utility>

namespace ucxze
{

// It points to no trap, since an application's error handler may jump out of one.
struct failure_trap::of_thread {
    unsigned depth = 0;
    bool has_failure = false;
};

failure_trap::of_thread& failure_trap::current()
{
    thread_local of_thread state;
    return state;
}

failure_trap::failure_trap() : state_(current())
{
    ++state_.depth;
}

failure_trap::~failure_trap()
{
    --state_.depth;
}

bool failure_trap::take_failure()
{
    return state_.depth == 1 && std::exchange(state_.has_failure, false);
}

bool failure_trap::has_failure()
{
    return current().has_failure;
}

bool failure_trap::note_failure()
{
    of_thread& state = current();
    state.has_failure = state.depth > 0;
    return state.has_failure;
}

void end_process(const std::string& failure, const char* ignored_by)
{
    ucs_log_fatal_error("%s; %s cannot be told, so the process ends", failure.c_str(), ignored_by);
    std::abort();
}

} // namespace ucxze
