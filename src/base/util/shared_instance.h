#pragma once

#include "base/util/process_life.h"

#include <mutex>
#include <optional>

namespace ucxze
{

// A counted reference to the process's one `Type`, which the first reference makes and the last
// destroys. No static destructor ever does: at exit, the driver may be gone.
template <typename Type>
class shared_instance
{
public:
    template <typename... Arguments>
    explicit shared_instance(const Arguments&... arguments)
    {
        const std::lock_guard lock(mutex_);
        if (users_ == 0) {
            instance_ = new Type(arguments...);
        }
        ++users_;
    }
    // Makes none, and is false if there is none.
    explicit shared_instance(std::nullopt_t /*tag*/)
    {
        const std::lock_guard lock(mutex_);
        is_counted_ = users_ > 0;
        users_ += is_counted_ ? 1 : 0;
    }
    shared_instance(const shared_instance&) = delete;
    shared_instance& operator=(const shared_instance&) = delete;
    ~shared_instance()
    {
        // A forked child has none of the instance's threads, and shares its sockets' names.
        if (!is_counted_ || process_life::is_forked_child()) {
            return;
        }
        const std::lock_guard lock(mutex_);
        if (--users_ == 0) {
            delete instance_;
            instance_ = nullptr;
        }
    }

    explicit operator bool() const { return is_counted_; }
    Type* operator->() const { return instance_; }
    Type& operator*() const { return *instance_; }

    // Null if there is none. The caller knows that no last reference is going at the time.
    static Type* current() { return instance_; }

private:
    bool is_counted_ = true;
    static inline std::mutex mutex_;
    static inline unsigned users_ = 0;
    static inline Type* instance_ = nullptr;
};

} // namespace ucxze
