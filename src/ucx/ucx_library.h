// The UCX that has loaded us.
#pragma once

#include <string>

namespace ucxze::ucx_library
{

// Binds the plugin and the core to the UCX whose libucs holds `caller`, which need not be the one
// that they were linked with, unless the caller is our preloaded library. Returns why it cannot be
// served, with the remedy, or nothing.
std::string bind_to(const void* caller);

// Of that UCX. Null if it has none.
void* symbol(const char* name);

// By UCX_MODULES, which our preloaded library does not read.
bool wants_module();

// Whether a function is UCP's own.
bool is_in_ucp(const void* function);

// Whether the code of libucp has this text among its constants.
bool ucp_holds_text(std::string_view text);

} // namespace ucxze::ucx_library
