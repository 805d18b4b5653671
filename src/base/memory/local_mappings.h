// Second addresses for this process's own device memory: one for the CPU, one for each other card.
// Any thread may call.
//
// An engine is never given the application's pointer to another card. The driver would map it by
// address and, since the memory is freed in another context than ours, keep that mapping for
// whatever is allocated there next.
#pragma once

#include "base/memory/dmabuf_imports.h"

#include <list>
#include <unordered_map>

namespace ucxze
{

struct local_mapping {
    std::shared_ptr<const view> object;
    size_t offset = 0; // of the allocation in the object

    explicit operator bool() const { return object != nullptr; }
    std::byte* translate(const allocation& source, const std::byte* address) const
    {
        return object->base + offset + (reinterpret_cast<uintptr_t>(address) - source.base);
    }
};

class local_mappings final : free_listener
{
public:
    local_mappings(memtype_cache& memory, dmabuf_exports& exports, dmabuf_imports& imports,
                   counters& stats);
    ~local_mappings();

    // For `gpu`, or for the CPU if that is null. Empty, with the fallback logged, if there is none;
    // a later call tries again.
    local_mapping find_or_make(const allocation& source, const device* gpu);

private:
    struct attempt {
        local_mapping made;
        back_off retries;
    };
    struct entry {
        std::map<const device*, attempt> by_user;
        std::list<uint64_t>::iterator age;
    };

    local_mapping make(const allocation& source, const device* gpu);
    void on_free(const allocation& freed) override;
    void await_release(uintptr_t /*base*/) override { imports_.await_closes(); }

    memtype_cache& memory_;
    dmabuf_exports& exports_;
    dmabuf_imports& imports_;
    counters& stats_;
    std::mutex mutex_;
    std::unordered_map<uint64_t, entry> by_buffer_id_;
    std::list<uint64_t> oldest_first_;
};

// One interface's shortcut past the lock of `local_mappings`. It keeps no memory alive.
class mapping_cache
{
public:
    explicit mapping_cache(local_mappings& all) : all_(all) {}

    local_mapping find(const allocation& source, const device* gpu);

private:
    struct slot {
        uint64_t buffer_id = 0;
        const device* gpu = nullptr;
        std::weak_ptr<const view> object;
        size_t offset = 0;
    };

    local_mappings& all_;
    std::array<slot, 128> slots_;
};

} // namespace ucxze
