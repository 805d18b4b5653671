// The plugin's state from the opening of the first memory domain to the closing of the last.
#pragma once

#include "base/runtime.h"
#include "ucx/ucx_memtype_cache.h"

namespace ucxze
{

class session
{
public:
    session();
    session(const session&) = delete;
    session& operator=(const session&) = delete;
    ~session();

    std::shared_ptr<runtime> host;
    // Unlike a pid, unique across containers and over time.
    const uint64_t process_id;

private:
    const ucx_memtype_cache detection_;
};

} // namespace ucxze
