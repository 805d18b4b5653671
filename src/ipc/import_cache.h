// The leases that this process holds on its peers' memory. The importer's lock covers it.
#pragma once

#include "ipc/lease.h"

#include <list>
#include <unordered_map>

namespace ucxze::ipc
{

// A key's use of a cached lease, which keeps it from eviction but not from revocation.
struct lease_use {
    explicit lease_use(const std::shared_ptr<lease>& used)
        : id(used->id), end(used->end()), buffer_id(used->buffer_id), where(used->where()),
          is_relayed(used->is_relayed), is_virtual(used->is_virtual), held(used)
    {
    }

    uint64_t id;
    uintptr_t end;
    uint64_t buffer_id;
    place where;
    bool is_relayed;
    bool is_virtual;
    relay* through = nullptr; // which the lease keeps
    std::weak_ptr<lease> held;
};
using lease_uses = std::vector<lease_use>;

// As a key has it for the same allocations.
uint64_t digest_of(std::span<const lease_use> uses);

class import_cache
{
public:
    import_cache(cache_limits limits, counters& stats) : limits_(limits), stats_(stats) {}

    // Adds a use of the lease at `address`, if there is one that the key may have.
    bool use_at(const packed_key& key, uintptr_t address, lease_uses& uses);
    // All of the key's range or, if any lease is missing or is on other memory now, nothing.
    lease_uses use_all(const packed_key& key);
    void release(const lease_uses& uses);

    // It starts with one use.
    void insert(uint64_t process_id, std::shared_ptr<lease> granted);
    // At once, or when no key uses it. Ignores a lease that is not that peer's.
    void withdraw(uint64_t process_id, uint64_t lease_id, bool at_once);
    void remove_all(uint64_t process_id);

private:
    struct entry {
        std::shared_ptr<lease> held;
        uint64_t process_id;
        unsigned keys = 0;
        bool is_unwanted = false;
        std::list<entry*>::iterator age; // in idle_ or busy_
    };

    void remove(entry& cached);
    void trim();

    const cache_limits limits_;
    counters& stats_;
    std::unordered_map<uint64_t, entry> entries_;              // by lease
    std::map<std::pair<uint64_t, uintptr_t>, entry*> by_base_; // of each peer; none overlap
    std::list<entry*> idle_;                                   // oldest first
    std::list<entry*> busy_;
    size_t cached_bytes_ = 0;
};

} // namespace ucxze::ipc
