// An interface under measurement.
#pragma once

#include "contrib/benchmark/programs/arenas.h"
#include "contrib/benchmark/programs/team.h"

#include <ucs/type/status.h>

#include <stdexcept>

/// Throws std::runtime_error, naming the call, if it fails.
#define UCX_OR_THROW(function, ...) ::bench::check_ucx(function(__VA_ARGS__), #function)

namespace bench
{

inline void check_ucx(ucs_status_t status, const char* call)
{
    if (status != UCS_OK) {
        throw std::runtime_error(std::string(call) + ": " + ucs_status_string(status));
    }
}

/// A copy with its addresses; an address in another process is null.
struct transfer {
    slot where;
    size_t flow_index;
    std::byte* source;
    std::byte* destination;
};

/// Made and used by all processes of the team alike, for the points that share a path.
class link
{
public:
    virtual ~link() = default;

    /// Starts all transfers. On process 0 it returns when all have arrived.
    virtual void run(std::span<const transfer> round) = 0;
    /// What a process does while it waits for another; empty if it should sleep.
    virtual std::function<void()> meanwhile() { return {}; }
    /// Lets the interface learn of an allocation without moving data.
    virtual void notice(void* /*allocation*/) {}
};

struct link_setup {
    const point& first;
    team& processes;
    arenas& memory;
    bool uses_cuda;
};

/// The end of a one-sided flow that starts the operation, and the other one.
struct one_sided_ends {
    explicit one_sided_ends(const flow& route)
        : local(route.is_get ? route.destination : route.source),
          remote(route.is_get ? route.source : route.destination),
          local_role(route.is_get ? role::destination : role::source),
          remote_role(route.is_get ? role::source : role::destination)
    {
    }

    place local;
    place remote;
    role local_role;
    role remote_role;
};

/// A flow's remote arena, as the side that starts operations addresses it.
class remote_arena
{
public:
    /// Collective. `pack` runs in the arena's process and returns its packed key.
    remote_arena(const link_setup& setup, const flow& route,
                 const std::function<std::string(const arena&)>& pack);

    const std::string& packed_key() const { return packed_key_; }
    uint64_t address_of(const slot& copy) const
    {
        return base_ + (copy.route->is_get ? copy.source_offset : copy.destination_offset);
    }

private:
    uint64_t base_ = 0;
    std::string packed_key_;
};

std::unique_ptr<link> raw_link(const link_setup& setup);
std::unique_ptr<link> uct_link(const link_setup& setup);
std::unique_ptr<link> tag_link(const link_setup& setup);
std::unique_ptr<link> rma_link(const link_setup& setup);

/// Collective: makes the link that the first point's interface names.
std::unique_ptr<link> make_link(const link_setup& setup);

} // namespace bench
