// The UCX that has loaded us.
#pragma once

#include <string>

namespace ucxze::ucx_library
{

// Why our declarations of UCX's private layouts do not fit it, with the remedy; empty if they do.
std::string mismatch();

// Whether a function is UCP's own.
bool is_in_ucp(const void* function);

// Whether the code of libucp has this text among its constants.
bool ucp_holds_text(std::string_view text);

} // namespace ucxze::ucx_library
