// The one source of staging and internal memory.
#pragma once

#include "base/route.h"

#include <array>
#include <atomic>
#include <map>
#include <mutex>

namespace ucxze
{

// Pinned, device or shared memory, straight from the driver. Pinned memory lies on the device's
// NUMA node.
memory_owner allocate_memory(memory_kind kind, const device& gpu, size_t size);

// Device memory that the driver neither compresses nor pools.
memory_owner allocate_for_export(const device& gpu, size_t size);
// Device memory that the driver treats as an application's, but does not pool.
memory_owner allocate_unpooled(const device& gpu, size_t size);

class pool;

// Memory on loan from a pool, or held alone if the pool had no room for it.
class block
{
public:
    block() = default;
    explicit block(memory_owner alone) : address_(alone.get()), alone_(std::move(alone)) {}
    block(block&& other) noexcept { *this = std::move(other); }
    block& operator=(block&& other) noexcept;
    ~block();

    std::byte* get() const { return address_; }

private:
    friend class pool;
    std::byte* address_ = nullptr;
    pool* lender_ = nullptr;
    size_t size_class_ = 0;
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
    bool grow(size_t size_class);

    pool_manager& manager_;
    const memory_kind kind_;
    const device& gpu_;
    std::mutex mutex_;
    std::vector<memory_owner> slabs_;
    std::array<std::vector<std::byte*>, block_sizes.size()> spare_;
};

class pool_manager
{
public:
    explicit pool_manager(const settings& config)
        : room_(config.pool != 0 ? config.pool_max_size : 0)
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

    bool reserve(size_t bytes);

    std::atomic<size_t> room_;
    std::mutex mutex_;
    std::map<key, pool> pools_;
};

} // namespace ucxze
