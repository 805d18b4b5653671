// Runs reductions on one device, and waits for each. For one thread at a time.
#pragma once

#include "base/kernel/device_kernels.h"
#include "base/kernel/reduction.h"

namespace ucxze
{

class reducer
{
public:
    reducer(const device& gpu, const engine_resources& shared, kernel_modules& modules)
        : gpu_(gpu), stats_(shared.stats), kernels_(gpu, shared, modules),
          engines_(transport::copy, shared, 0)
    {
    }

    // All its arrays are aligned, and in allocations of the device that take kernels. False if the
    // inputs are as they were, and the caller has to reduce them some other way. Throws if one in
    // place has failed, since that may be half done.
    bool run(const reduction& work);

private:
    const device& gpu_;
    counters& stats_;
    device_kernels kernels_;
    uint64_t call_ = 0;
    engines engines_;
};

} // namespace ucxze
