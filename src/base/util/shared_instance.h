#pragma once

#include "base/util/process_life.h"

#include <mutex>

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
    shared_instance(const shared_instance&) = delete;
    shared_instance& operator=(const shared_instance&) = delete;
    ~shared_instance()
    {
        // A forked child has none of the instance's threads, and shares its sockets' names.
        if (process_life::is_forked_child()) {
            return;
        }
        const std::lock_guard lock(mutex_);
        if (--users_ == 0) {
            delete instance_;
            instance_ = nullptr;
        }
    }

    Type* operator->() const { return instance_; }
    Type& operator*() const { return *instance_; }

    // Null if there is none. The caller knows that no last reference is going at the time.
    static Type* current() { return instance_; }

private:
    static inline std::mutex mutex_;
    static inline unsigned users_ = 0;
    static inline Type* instance_ = nullptr;
};

} // namespace ucxze
