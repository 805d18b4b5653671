#pragma once

#include <atomic>
#include <mutex>

namespace ucxze
{

// An object that its first user makes. Any thread may call, and a failure leaves it unmade.
template <typename Type>
class made_once
{
public:
    made_once() = default;
    made_once(const made_once&) = delete;
    made_once& operator=(const made_once&) = delete;
    ~made_once() { delete find(); }

    // Null until it is made.
    Type* find() const { return object_.load(std::memory_order_acquire); }

    // `make` returns it by value.
    template <typename Make>
    Type& get(Make make)
    {
        if (find() == nullptr) [[unlikely]] {
            const std::lock_guard lock(mutex_);
            if (find() == nullptr) {
                object_.store(new Type(make()), std::memory_order_release);
            }
        }
        return *find();
    }

private:
    std::mutex mutex_;
    std::atomic<Type*> object_{nullptr};
};

} // namespace ucxze
