// Counts what is made and released, for UCX_ZE_LEAKS_DEBUG.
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
    memory,
    import,
    mapping,
    pin,
    fd,
    registration,
    remote_key,
    count
};

namespace ledger
{

void made(object_kind kind);
void released(object_kind kind);

void note_abandoned(const void* objects);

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

} // namespace ledger

// Leaves objects alone for good, since a hung engine may still use them.
template <typename Objects>
void abandon(std::unique_ptr<Objects> objects)
{
    ledger::note_abandoned(objects.release());
}

} // namespace ucxze
