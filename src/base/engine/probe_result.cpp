#include "base/engine/probe_result.h"

#include "base/util/error.h"

namespace ucxze
{

// Needs mutex_.
bool probe_result::is_due() const
{
    constexpr unsigned prompt_attempts = 3;
    return state_ == state::unknown && (retries_.failures() < prompt_attempts || retries_.is_due());
}

bool probe_result::run(const std::function<std::string()>& probe)
{
    const std::lock_guard only_one(running_);
    if (const std::lock_guard lock(mutex_); !is_due()) {
        return has_passed();
    }
    const steady::time_point start = steady::now();
    try {
        std::string cause = probe();
        const std::lock_guard lock(mutex_);
        cause_ = std::move(cause);
        state_ = cause_.empty() ? state::passed : state::failed;
    } catch (const error& failure) {
        const std::lock_guard lock(mutex_);
        cause_ = failure.what();
        // So long that a probe which hangs takes a small share of the time.
        retries_.note_failure(20 * (steady::now() - start));
    }
    return has_passed();
}

std::optional<bool> probe_result::request(service_threads& service,
                                          const std::function<void()>& decision)
{
    constexpr auto longest_wait = std::chrono::seconds(1);
    std::unique_lock lock(mutex_);
    const steady::time_point now = steady::now();
    if (!is_requested_) {
        if (!is_due()) {
            return has_passed();
        }
        // Operations wait for the first attempts only.
        requested_at_ = retries_.failures() == 0 ? now : requested_at_;
        is_requested_ = true;
        lock.unlock();
        service.post([this, decision] {
            const std::shared_ptr<void> at_end(nullptr, [this](void*) { is_requested_ = false; });
            decision();
        });
        lock.lock();
    }
    return now - requested_at_ < longest_wait ? std::nullopt : std::optional(false);
}

std::string probe_result::cause() const
{
    const std::lock_guard lock(mutex_);
    return cause_;
}

} // namespace ucxze
