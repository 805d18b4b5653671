// The program and its libraries, as the dynamic loader has them. Any thread may call.
#pragma once

#include <link.h>

#include <functional>
#include <vector>

namespace ucxze
{

// The program comes first, and has an empty name.
std::vector<dl_phdr_info> loaded_objects();

bool holds_address(const dl_phdr_info& object, const void* address);

// A handle for dlsym that keeps the object loaded for good, or null if it has been unloaded.
void* handle_of(const dl_phdr_info& object);

// Binds each symbol that the object takes from another to what `target_for` gives for its name,
// unless that is null.
void rebind_imports(const dl_phdr_info& object,
                    const std::function<void*(const char* name)>& target_for);

} // namespace ucxze
