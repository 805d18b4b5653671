// One measurement, as the driver script asks for it, and where its buffers lie.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

namespace bench
{

enum class memory_kind { heap, stack, pageable, pinned, device };

/// Rank R uses device R and lives in process R, both modulo their number. So a path between two
/// ranks joins two processes, or two devices of one process.
struct place {
    memory_kind kind;
    unsigned rank;
};

struct flow {
    place source;
    place destination;
    /// One-sided interfaces read it from the destination's side instead of writing it.
    bool is_get;
};

struct point {
    std::string interface;
    std::string path;
    std::vector<flow> flows;
    size_t size = 0;
    /// Copies in flight, in each flow.
    size_t window = 0;
    double seconds = 0;
    /// Sizes vary around `size` and sources are shuffled; endpoints handle peer errors; the
    /// passive side sleeps.
    bool scattered = false;
    /// Further device allocations that exist, and that UCP has seen, while it runs.
    size_t live_allocations = 0;
};

/// Parses "INTERFACE PATH SIZE WINDOW SECONDS SCATTERED LIVE_ALLOCATIONS". A path is a list of
/// flows such as "pinned0>device0,pinned0<device0", with the side that starts each on the left.
point parse_point(const std::string& text);

/// Untouched bytes after each slot, so that no two copies can merge and an overrun shows.
constexpr size_t gap_size = 64;

/// A copy, by its offsets in its flow's source and destination arenas.
struct slot {
    const flow* route;
    size_t source_offset;
    size_t destination_offset;
    size_t size;
};

/// Rounds take turns among several sets of slots, unless one set already outgrows any cache.
struct layout {
    explicit layout(const point& measured);

    std::vector<std::vector<slot>> sets;
    /// How much of an arena the slots cover.
    size_t extent = 0;
};

} // namespace bench
