// The driver's table of allocations.
#pragma once

#include "back_end.h"
#include "ranges.h"

#include <mutex>
#include <optional>
#include <shared_mutex>
#include <tuple>

namespace zesim
{

/// What the application sees as one allocation.
struct chunk {
    size_t size = 0;
    use_count users;
};

struct free_callback {
    void (*function)(void*) = nullptr;
    void* argument = nullptr;
};

/// What the driver sees as one allocation, with one id. A pool has many chunks; a parked block has
/// none.
struct block {
    enum class origin { plain, pool, import, mapping };

    uintptr_t base = 0;
    size_t size = 0;
    uint32_t id = 0;
    ze_memory_type_t type = ZE_MEMORY_TYPE_DEVICE;
    origin kind = origin::plain;
    driver* owner = nullptr;
    uint64_t context_serial = 0;
    device* home = nullptr;
    bool compressed = false;
    bool exportable = true;
    std::shared_ptr<storage> memory;      ///< null for host and shared memory
    std::shared_ptr<storage> second_tile; ///< continues `memory`
    size_t memory_offset = 0;
    std::unique_ptr<migrating_memory> migrates;
    free_callback on_free; ///< one for all of a pool's chunks
    use_count readers;     ///< queries that have found it and dropped the lock
    std::map<uintptr_t, chunk> chunks;
    std::optional<range_allocator> room; ///< in a pool
    std::atomic<uint64_t> peers;         ///< a bit for each other card that has mapped it
};

/// Pool chunks are padded to this.
constexpr size_t chunk_step = 512;

struct device_request {
    size_t size;
    size_t alignment;
    bool poolable;
    bool compressed;
};

/// A readers' and writers' lock whose writer lets the readers, and so copies, go on while it is in
/// the back end.
class table_lock
{
public:
    void lock_shared() { table_.lock_shared(); }
    void unlock_shared() { table_.unlock_shared(); }
    void lock()
    {
        writer_.lock();
        table_.lock();
    }
    void unlock()
    {
        table_.unlock();
        writer_.unlock();
    }

    template <typename Slow>
    auto admitting_readers(Slow slow)
    {
        table_.unlock();
        const std::unique_ptr<std::shared_mutex, void (*)(std::shared_mutex*)> relock(
            &table_, [](std::shared_mutex* table) { table->lock(); });
        return slow();
    }

private:
    std::mutex writer_;
    std::shared_mutex table_;
};

/// Callers hold `mutex`: shared for `find`, otherwise exclusive.
class memory_table
{
public:
    block* find(const context&, const void* pointer);
    /// The live allocation that holds `pointer`; refuses the call if there is none.
    block& live_block(const context&, const void* pointer);

    void* allocate_device(const context&, device&, const device_request&);
    void* allocate_host(const context&, device*, ze_memory_type_t, size_t size, size_t alignment);
    block& add_import(const context&, device&, std::unique_ptr<storage>);
    /// Enters a block with a new id, and one chunk that fills it.
    block& add(const context&, device*, block::origin, uintptr_t base, size_t size);
    void free(const context&, const void* pointer);
    void remove(block&);
    /// Releases empty pools and parked blocks.
    void trim();
    /// Makes storage, with a trim if the device is full.
    std::unique_ptr<storage> make_storage(location, size_t size);

    /// The buffer's one export fd, opened on first use.
    int export_fd(block&);
    void close_export(storage&);
    /// Closes an export that the application may still put back.
    void drop_handles(storage&, int count);
    void put_handle(int fd);

    void count(census&) const;

    table_lock mutex;
    std::map<uintptr_t, chunk> host_imports;
    std::set<std::pair<uintptr_t, int>> stale_mappings; ///< address and card

private:
    using pool_key = std::tuple<uint64_t, device*, size_t, bool, bool>;

    block& add_device_block(const context&, device&, const device_request&, block::origin);
    void* allocate_pooled(const context&, device&, const device_request&);
    void free_pooled(block&, uintptr_t address);
    block* unpark(const context&, const device&, const device_request&);
    uintptr_t take_addresses(size_t size, size_t alignment);

    std::map<uintptr_t, block> blocks_;
    range_allocator addresses_{config().machine.first_address, size_t{40} << 40};
    uint32_t next_id_ = 0;
    std::map<pool_key, std::vector<block*>> open_pools_; ///< those that may have room, newest last
    std::map<block*, pool_key> pool_keys_;
    std::vector<block*> idle_; ///< empty pools and parked blocks, oldest first
    std::map<int, storage*> exports_;
    std::map<std::pair<int, storage*>, int> dropped_handles_; ///< counts, by fd and buffer
};

memory_table& memory();

/// Finds the pieces of a buffer that an engine on `card` is to read or write.
void resolve(const context&, int card, const void* pointer, size_t size, bool written, operand&);

/// Adds the pieces of the allocation that a kernel's argument makes resident.
void resolve_argument(const context&, int card, uintptr_t argument, operand&);

/// Maps anonymous pages at the given alignment.
void* map_pages(size_t size, size_t alignment, int protection);
void* import_dma_buf(const context&, device&, int fd, size_t size_hint);

} // namespace zesim
