// Releases C handles in the reverse order of their making.
#pragma once

#include <functional>
#include <vector>

namespace bench
{

class release_stack
{
public:
    release_stack() = default;
    release_stack(const release_stack&) = delete;
    release_stack& operator=(const release_stack&) = delete;
    ~release_stack()
    {
        for (; !releases_.empty(); releases_.pop_back()) {
            releases_.back()();
        }
    }

    /// Calls `release(arguments...)` on destruction.
    template <typename function, typename... argument_types>
    void add(function release, argument_types... arguments)
    {
        releases_.emplace_back([=] { release(arguments...); });
    }

private:
    std::vector<std::function<void()>> releases_;
};

} // namespace bench
