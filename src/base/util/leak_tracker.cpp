#include "base/util/leak_tracker.h"

#include <unistd.h>

#include <atomic>
#include <cstddef>
#include <iterator>

namespace ucxze::leak_tracker
{
namespace
{

constexpr const char* names[] = {"context", "queue",  "list",   "event_pool",   "event",
                                 "fence",   "module", "kernel", "memory",       "import",
                                 "mapping", "pin",    "fd",     "registration", "remote_key"};
static_assert(std::size(names) == static_cast<size_t>(object_kind::count));

struct {
    std::atomic<unsigned long> made;
    std::atomic<unsigned long> released;
} totals[std::size(names)];

std::atomic<bool> abandoned;

} // namespace

void made(object_kind kind)
{
    totals[static_cast<size_t>(kind)].made.fetch_add(1, std::memory_order_relaxed);
}

void released(object_kind kind)
{
    totals[static_cast<size_t>(kind)].released.fetch_add(1, std::memory_order_relaxed);
}

void note_abandoned(const void* objects)
{
    // Reachable, so that a leak checker tells them from what was lost by mistake.
    struct link {
        const void* objects;
        link* next;
    };
    static std::atomic<link*> first;
    auto* added = new link{objects, nullptr};
    added->next = first.exchange(added);
    abandoned = true;
}

bool has_abandoned()
{
    return abandoned;
}

void print(std::FILE* out)
{
    const char* imbalance = abandoned ? "  left to a hung engine" : "  LEAK";
    for (size_t i = 0; i < std::size(names); ++i) {
        const unsigned long made = totals[i].made;
        const unsigned long released = totals[i].released;
        std::fprintf(out, "ucx-ze[%d]: %-12s made %lu released %lu%s\n", getpid(), names[i], made,
                     released, made == released ? "" : imbalance);
    }
}

void reset()
{
    for (auto& total : totals) {
        total.made = 0;
        total.released = 0;
    }
    abandoned = false;
}

} // namespace ucxze::leak_tracker
