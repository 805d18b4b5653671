// Addresses that are ordinary host memory beyond doubt, so that the driver need not be asked. Any
// thread may call.
#pragma once

#include <cstdint>

namespace ucxze
{

class host_ranges
{
public:
    host_ranges();

    // The brk heap, the program's image, or the calling thread's stack.
    bool contain(uintptr_t address) const;

private:
    uintptr_t image_start_ = UINTPTR_MAX;
    uintptr_t image_end_ = 0;
    uintptr_t heap_start_;
};

} // namespace ucxze
