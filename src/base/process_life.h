// Exit and fork: the two moments after which the driver and UCS's async thread are not ours to use.
#pragma once

#include <mutex>

namespace ucxze::process_life
{

// Call after zeInit: exit handlers run in reverse, so ours then runs before the driver's.
void watch();

// While this is set, a fork leaves the child with copies of objects that belong to its parent.
void set_open(bool open);

// False once exit has begun, and in the child of a fork made while a memory domain was open.
bool driver_usable();
bool is_forked_child();

// Held around work on the async thread, so that exit waits for it. Owns nothing after exit began.
std::unique_lock<std::mutex> enter_background();

// A forked child closes these at once: a copy would hide our death from peers, or pin memory.
void close_on_fork(int fd);
void close_now(int fd);

} // namespace ucxze::process_life
