// Second addresses for this process's own device memory: one for the CPU, one for each other card.
//
// An engine is never given the application's pointer to another card. The driver would map it by
// address and, since the memory is freed in another context than ours, keep that mapping for
// whatever is allocated there next.
#pragma once

#include "base/dmabuf.h"

#include <list>
#include <unordered_map>

namespace ucxze
{

struct alias {
    std::shared_ptr<const view> object;
    size_t offset = 0; // of the allocation in the object

    explicit operator bool() const { return object != nullptr; }
    std::byte* translate(const allocation& source, const std::byte* address) const
    {
        return object->base + offset + (reinterpret_cast<uintptr_t>(address) - source.base);
    }
};

class aliases final : free_listener
{
public:
    aliases(memory_map& memory, dmabufs& buffers, counters& stats);
    ~aliases();

    // For `gpu`, or for the CPU if that is null. Empty, with the fallback logged, if there is none.
    alias find_or_make(const allocation& source, const device* gpu);

private:
    struct entry {
        std::vector<std::pair<const device*, alias>> by_user;
        std::list<uint64_t>::iterator age;
    };

    alias make(const allocation& source, const device* gpu);
    void on_free(const allocation& freed) override;

    memory_map& memory_;
    dmabufs& buffers_;
    counters& stats_;
    std::mutex mutex_;
    std::unordered_map<uint64_t, entry> by_stamp_;
    std::list<uint64_t> oldest_first_;
};

// One interface's shortcut past the lock of `aliases`. It keeps no memory alive.
class alias_cache
{
public:
    explicit alias_cache(aliases& all) : all_(all) {}

    alias find(const allocation& source, const device* gpu);

private:
    struct slot {
        uint64_t stamp = 0;
        const device* gpu = nullptr;
        std::weak_ptr<const view> object;
        size_t offset = 0;
    };

    aliases& all_;
    std::array<slot, 128> slots_;
};

} // namespace ucxze
