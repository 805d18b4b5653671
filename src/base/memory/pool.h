// The one source of staging and internal memory. Any thread may call.
#pragma once

#include "base/memory/allocate.h"
#include "base/util/service_threads.h"

#include <array>
#include <atomic>
#include <list>
#include <map>
#include <mutex>

namespace ucxze
{

class pool;

// One allocation of a pool's, cut into blocks of one size.
struct slab {
    pool& owner;
    const size_t size_class;
    const size_t size;
    memory_owner memory;
    size_t blocks_out = 0;
};

// Memory on loan from a pool, or held alone if the pools had no room for it.
class block
{
public:
    block() = default;
    explicit block(memory_owner alone) : address_(alone.get()), alone_(std::move(alone)) {}
    block(slab& lender, std::byte* address) : address_(address), lender_(&lender) {}
    block(block&& other) noexcept { *this = std::move(other); }
    block& operator=(block&& other) noexcept;
    ~block();

    std::byte* get() const { return address_; }
    // The start of the driver's allocation that it lies in.
    std::byte* allocation() const { return lender_ != nullptr ? lender_->memory.get() : address_; }

private:
    std::byte* address_ = nullptr;
    slab* lender_ = nullptr;
    memory_owner alone_;
};

class pool_manager;

class pool
{
public:
    static constexpr std::array<size_t, 4> block_sizes{4 << 10, 64 << 10, 256 << 10, 1 << 20};

    pool(pool_manager& manager, memory_kind kind, const device& gpu)
        : manager_(manager), kind_(kind), gpu_(gpu)
    {
    }

    // Never waits for another user's blocks. Throws the driver's own error.
    block acquire(size_t size);

private:
    friend class block;
    friend class pool_manager;

    block take_spare(size_t size_class);
    void grow(size_t size_class);
    void give_back(slab& lender, std::byte* address);
    // Moves one slab that has no block out to `unused`. False if there is none.
    bool give_up_slab(std::list<slab>& unused);

    pool_manager& manager_;
    const memory_kind kind_;
    const device& gpu_;
    std::mutex mutex_;
    std::list<slab> slabs_; // oldest first
    std::array<std::vector<std::pair<slab*, std::byte*>>, block_sizes.size()> spare_;
};

// Shares one budget among the pools. One that needs room takes it from slabs that lie unused.
class pool_manager
{
public:
    pool_manager(size_t budget, service_threads& releases)
        : budget_(budget), releases_(releases), room_(budget)
    {
    }

    // Made on first use. The devices of a driver on one NUMA node share a pool of pinned memory.
    pool& pool_for(memory_kind kind, const device& gpu);

private:
    friend class pool;
    struct key {
        memory_kind kind;
        unsigned owner; // the driver's index for pinned memory, else the device's
        int numa_node;
        auto operator<=>(const key&) const = default;
    };

    // No pool's lock may be held.
    bool reserve(size_t bytes);

    const size_t budget_;
    service_threads& releases_;
    std::mutex mutex_;
    std::atomic<size_t> room_; // shrinks only under the lock
    std::map<key, pool> pools_;
};

} // namespace ucxze
