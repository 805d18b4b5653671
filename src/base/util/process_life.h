// Exit and fork: the two moments after which the driver and our threads are not ours to use.
// Any thread may call.
#pragma once

#include <functional>

namespace ucxze::process_life
{

// Call after zeInit: exit handlers run in reverse, so ours then runs before the driver's.
void watch();

// While this is set, a fork leaves the child with copies of objects that belong to its parent.
void set_open(bool open);

// False once exit has begun, and in the child of a fork made while a memory domain was open.
bool driver_usable();
bool is_forked_child();

// For all work on a thread that is not the application's. Exit and fork wait for it, and what it
// throws is logged. False, with nothing done, once exit has begun.
bool run_in_background(const std::function<void()>& work) noexcept;

// A forked child closes these at once: a copy would hide our death from peers, or pin memory.
void close_on_fork(int fd);
void close_now(int fd);

} // namespace ucxze::process_life
