// UCP and Open MPI make copies whose failure they cannot pass on. A host that stands between them
// and the application can: it sets a trap on its thread around each call.
#pragma once

#include <string>

namespace ucxze
{

class failure_trap
{
public:
    failure_trap();
    failure_trap(const failure_trap&) = delete;
    failure_trap& operator=(const failure_trap&) = delete;
    ~failure_trap();

    // Whether there has been a failure since the last take. Only the outermost trap hears of it.
    bool take_failure();

    // The same for any trap of this thread, without taking it.
    static bool has_failure();

    // False if this thread has no trap.
    static bool note_failure();

private:
    struct of_thread;
    static of_thread& current();

    of_thread& state_;
};

// For a failure that `ignored_by` would take for delivered data, and that no trap has taken.
[[noreturn]] void end_process(const std::string& failure, const char* ignored_by);

} // namespace ucxze
