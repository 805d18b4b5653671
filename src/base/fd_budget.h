// Keeps the file descriptors that grow with the job within UCX_ZE_MAX_FDS.
#pragma once

#include "base/driver_call.h"

#include <atomic>
#include <memory>

namespace ucxze
{

class fd_budget
{
    struct give_back {
        void operator()(fd_budget* budget) const { --budget->used_; }
    };

public:
    using share = std::unique_ptr<fd_budget, give_back>;

    explicit fd_budget(unsigned long limit) : limit_(limit) {}

    bool is_spent() const { return used_ >= limit_; }

    share take()
    {
        share taken(this);
        if (used_++ >= limit_) {
            throw error(UCS_ERR_EXCEEDS_LIMIT,
                        format("all %lu file descriptors for connections and exports are in use "
                               "(raise ulimit -n or UCX_ZE_MAX_FDS)",
                               limit_));
        }
        return taken;
    }

private:
    const unsigned long limit_;
    std::atomic<unsigned long> used_{0};
};

} // namespace ucxze
