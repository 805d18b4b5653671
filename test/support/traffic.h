// The plugin's counters in UCX's VFS, which exist while a memory domain is open.
#pragma once

#include "test/support/spy.h"
#include "test/support/uct.h"

namespace ucxze::test
{

enum class route_id { compute, copy, link, mapped, staged, host };
inline constexpr std::array route_names{"compute", "copy", "link", "mapped", "staged", "host"};

uint64_t event_count(const std::string& name);

/// Waits until the plugin's threads have finished the probes, pins and frees that it has begun.
void wait_for_service();

/// What a transport has carried since this object was made.
class traffic
{
public:
    explicit traffic(transport_id transport);

    uint64_t ops(route_id route) const;
    uint64_t bytes(route_id route) const;
    uint64_t ops() const;
    uint64_t bytes() const;

    /// Empty if every route used is one that the rules allow for these buffers.
    /// `size` is the smallest copy's.
    std::string unexpected_routes(memory_place destination, memory_place source, size_t size) const;

private:
    uint64_t counter(size_t route, const char* what) const;

    static constexpr size_t route_count = 6;
    transport_id transport_;
    std::array<uint64_t, route_count> first_ops_{};
    std::array<uint64_t, route_count> first_bytes_{};
};

/// Where a copy with a side on a GPU belongs, under UCX_ZE_ENGINE.
/// Worked out here from the driver's own description, not by the plugin's code.
struct placement {
    placement(memory_place destination, memory_place source);

    int device;
    engine_group group;
};

/// A buffer of this process, or just the place of a peer's.
struct copy_side {
    copy_side(const app_buffer& local) : place(local.place()), buffer(&local) {}
    copy_side(memory_place remote) : place(remote) {}

    bool contains(const void* pointer) const
    {
        return buffer != nullptr && buffer->contains(pointer);
    }

    memory_place place;
    const app_buffer* buffer = nullptr;
};

/// Checks one operation: counted once, on a route that the rules allow, and on the right engine.
class watched_copy
{
public:
    explicit watched_copy(transport_id transport) : counted_(transport) {}

    /// Empty if all is well.
    std::string fault(copy_side destination, copy_side source, size_t size);

private:
    loader_spy spy_;
    traffic counted_;
    uint64_t launches_ = event_count("kernel_launches"); ///< a relay's pieces may share one
};

} // namespace ucxze::test
