// Keeps the file descriptors that grow with the job within UCX_ZE_MAX_FDS. Any thread may call.
#pragma once

#include "base/util/error.h"

#include <atomic>
#include <functional>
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

    // Gives back shares that are no longer needed. Set before first use.
    std::function<void()> reclaim;

    bool is_spent() const
    {
        if (used_ >= limit_ && reclaim) {
            reclaim();
        }
        return used_ >= limit_;
    }

    share take()
    {
        if (is_spent()) {
            throw error(UCS_ERR_EXCEEDS_LIMIT,
                        format("all %lu file descriptors for connections and exports are in use "
                               "(raise ulimit -n or UCX_ZE_MAX_FDS)",
                               limit_));
        }
        ++used_;
        return share(this);
    }

private:
    const unsigned long limit_;
    std::atomic<unsigned long> used_{0};
};

} // namespace ucxze
