// The plugin's counters in UCX's VFS, which exist while a memory domain is open.
#pragma once

#include "test/support/spy.h"
#include "test/support/uct.h"

namespace ucxze::test
{

enum class route_id { compute, copy, link, mapped, staged, host };

uint64_t event_count(const std::string& name);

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

/// Empty if each of these copies that touches a buffer ran where it belongs.
std::string misplaced_copies(const std::vector<seen_copy>& copies, const app_buffer& destination,
                             const app_buffer& source);

} // namespace ucxze::test
