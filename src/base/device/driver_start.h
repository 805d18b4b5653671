// Whether this process has started the Level Zero driver. Until it has, no pointer is a GPU's, and
// we stay out of the way: zeInit fixes ZE_AFFINITY_MASK, spoils a later fork, and on Xe2 opens the
// process to ptrace. Any thread may call.
#pragma once

#include <atomic>
#include <functional>

namespace ucxze::driver_start
{

// False on a node without Level Zero, where no function of it may be called.
bool has_loader();
// The loader's own definition, whoever else has one; null if it lacks the function.
void* loader_function(const char* name);

// From now on, the application's zeInit or zeInitDrivers is noticed. A later call looks again, for
// one that another thread was in the middle of.
void watch();

enum class stage : uint8_t { waiting, unwatched, started };
extern std::atomic<stage> current;
bool ask_loader();

// Needs watch(). False in a child that has inherited a started driver, which it cannot use.
inline bool has_happened()
{
    const stage now = current.load(std::memory_order_acquire);
    return now == stage::started || (now == stage::unwatched && ask_loader());
}

// Cheaper, for a caller that goes on to ask in earnest.
inline bool may_have_happened()
{
    return current.load(std::memory_order_relaxed) != stage::waiting;
}

// Calls `prepare` once, before the application can have GPU memory: at once, or inside its zeInit.
class listener
{
public:
    explicit listener(std::function<void()> prepare);
    listener(const listener&) = delete;
    listener& operator=(const listener&) = delete;
    ~listener();

private:
    std::function<void()> prepare_;
};

} // namespace ucxze::driver_start
