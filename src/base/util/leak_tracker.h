// Counts what is made and released, for UCX_ZE_LEAKS_DEBUG. Any thread may call.
#pragma once

#include <cstdio>
#include <memory>

namespace ucxze
{

enum class object_kind {
    context,
    queue,
    list,
    event_pool,
    event,
    fence,
    module,
    kernel,
    memory,
    import,
    mapping,
    pin,
    fd,
    registration,
    rkey,
    count
};

namespace leak_tracker
{

void made(object_kind kind);
void released(object_kind kind);

void note_abandoned(const void* objects);
// Since the last reset().
bool has_abandoned();

void print(std::FILE* out);
void reset();

// A member that counts the object it is part of.
template <object_kind Kind>
struct entry {
    entry() { made(Kind); }
    ~entry() { released(Kind); }
    entry(const entry&) = delete;
    entry& operator=(const entry&) = delete;
};

} // namespace leak_tracker

// Leaves objects alone for good, since a hung engine may still use them. So is the core then.
template <typename Objects>
void abandon(std::unique_ptr<Objects> objects)
{
    leak_tracker::note_abandoned(objects.release());
}

} // namespace ucxze
