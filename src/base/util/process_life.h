// Exit and fork: the two moments after which the driver and our threads are not ours to use.
// Any thread may call.
#pragma once

#include <functional>

namespace ucxze::process_life
{

// Call after zeInit: exit handlers run in reverse, so ours then runs before the driver's, and only
// a later fork leaves its child with a driver and objects that belong to the parent.
void watch();

// False once exit has begun, and in the child of such a fork.
bool driver_usable();
bool is_forked_child();

// For all work on a thread that is not the application's. Exit and fork wait for it, and what it
// throws is logged. False, with nothing done, once exit has begun.
bool run_in_background(const std::function<void()>& work) noexcept;

// A forked child lets go of these at once: a copy would hide our death from peers, or pin memory.
void close_on_fork(int fd);
void close_now(int fd);

} // namespace ucxze::process_life
