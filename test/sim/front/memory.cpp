#include "memory.h"

#include <sys/mman.h>

#include <algorithm>
#include <thread>

namespace zesim
{
namespace
{

constexpr size_t pool_size = 2 * mib;
constexpr size_t pool_classes[] = {4 * kib, 64 * kib, mib};
constexpr size_t huge_page = 2 * mib;
constexpr size_t max_idle = 16;

bool splits(const device& home)
{
    return mode().split_tiles && home.place.tile < 0;
}

void set_only_chunk(block& whole, size_t size)
{
    whole.size = size;
    whole.chunks[whole.base].size = size;
}

} // namespace

memory_table& memory()
{
    static auto& instance = *new memory_table;
    return instance;
}

void* map_pages(size_t size, size_t alignment, int protection)
{
    const size_t slack = alignment > host_page ? alignment : 0;
    void* area = mmap(nullptr, size + slack, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    require(area != MAP_FAILED, ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY);
    if (slack == 0) {
        return area;
    }
    const size_t head = -reinterpret_cast<uintptr_t>(area) % alignment;
    auto* pages = static_cast<std::byte*>(area) + head;
    if (head != 0) {
        munmap(area, head);
    }
    munmap(pages + size, slack - head);
    return pages;
}

block* memory_table::find(const context& asker, const void* pointer)
{
    auto* found = find_range(blocks_, reinterpret_cast<uintptr_t>(pointer));
    if (found == nullptr || found->second.owner != asker.owner ||
        (mode().spec_contexts && found->second.context_serial != asker.serial)) {
        return nullptr;
    }
    return &found->second;
}

block& memory_table::live_block(const context& asker, const void* pointer)
{
    block* found = find(asker, pointer);
    require(found != nullptr &&
            find_range(found->chunks, reinterpret_cast<uintptr_t>(pointer)) != nullptr);
    return *found;
}

block& memory_table::add(const context& owner, device* home, block::origin kind, uintptr_t base,
                         size_t size)
{
    block& added = blocks_[base];
    added.base = base;
    added.id = next_id_++;
    added.kind = kind;
    added.owner = owner.owner;
    added.context_serial = owner.serial;
    added.home = home;
    added.exportable = !mode().refuse_export;
    set_only_chunk(added, size);
    return added;
}

uintptr_t memory_table::take_addresses(size_t size, size_t alignment)
{
    const uintptr_t base =
        addresses_.take(round_up(size, device_page), std::max(alignment, device_page));
    require(base != 0, ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY);
    return base;
}

std::unique_ptr<storage> memory_table::make_storage(location place, size_t size)
{
    auto allocate = [&] { return back_end::allocate(place, size); };
    try {
        return mutex.admitting_readers(allocate);
    } catch (const refusal&) {
        trim();
        return mutex.admitting_readers(allocate);
    }
}

block& memory_table::add_device_block(const context& owner, device& home,
                                      const device_request& request, block::origin kind)
{
    const size_t size = round_up(request.size, device_page);
    const size_t second_size = splits(home) ? size / 2 / device_page * device_page : 0;
    auto first = make_storage(home.place, size - second_size);
    auto second = second_size != 0 ? make_storage({home.place.card, 1}, second_size) : nullptr;
    block& added = add(owner, &home, kind, take_addresses(size, request.alignment), request.size);
    added.memory = std::move(first);
    added.second_tile = std::move(second);
    added.compressed = request.compressed;
    return added;
}

void* memory_table::allocate_device(const context& owner, device& home,
                                    const device_request& request)
{
    // A legacy handle has no room for an offset into a pool.
    if (mode().pools && mode().handles != handle_form::legacy && request.poolable &&
        request.size <= mib && request.alignment <= device_page && !splits(home)) {
        return allocate_pooled(owner, home, request);
    }
    const block* whole = unpark(owner, home, request);
    if (whole == nullptr) {
        whole = &add_device_block(owner, home, request, block::origin::plain);
    }
    return reinterpret_cast<void*>(whole->base);
}

block* memory_table::unpark(const context& owner, const device& home, const device_request& request)
{
    const auto found = std::find_if(idle_.rbegin(), idle_.rend(), [&](const block* parked) {
        return parked->kind == block::origin::plain && parked->home == &home &&
               parked->context_serial == owner.serial && parked->compressed == request.compressed &&
               round_up(parked->size, device_page) == round_up(request.size, device_page) &&
               parked->base % std::max<size_t>(request.alignment, 1) == 0;
    });
    if (found == idle_.rend()) {
        return nullptr;
    }
    block* reissued = *found;
    std::erase(idle_, reissued);
    reissued->exportable = !mode().refuse_export;
    set_only_chunk(*reissued, request.size);
    return reissued;
}

void* memory_table::allocate_pooled(const context& owner, device& home,
                                    const device_request& request)
{
    const size_t size_class =
        *std::lower_bound(std::begin(pool_classes), std::end(pool_classes), request.size);
    const pool_key key{owner.serial, &home, size_class, request.compressed, mode().refuse_export};
    for (;;) {
        if (open_pools_[key].empty()) {
            block& pool = add_device_block(owner, home, {pool_size, 0, false, request.compressed},
                                           block::origin::pool);
            pool.chunks.clear();
            pool.room.emplace(pool.base, pool_size);
            pool_keys_[&pool] = key;
            open_pools_[key].push_back(&pool);
        }
        block* pool = open_pools_[key].back();
        const uintptr_t address = pool->room->take(round_up(request.size, chunk_step),
                                                   std::max(request.alignment, chunk_step));
        if (address != 0) {
            std::erase(idle_, pool);
            pool->chunks[address].size = request.size;
            return reinterpret_cast<void*>(address);
        }
        open_pools_[key].pop_back();
    }
}

void memory_table::free_pooled(block& pool, uintptr_t address)
{
    if (pool.memory->handles > 0) {
        drop_handles(*pool.memory, 1);
    }
    if (mode().reuse_addresses) {
        pool.room->give_back(address, round_up(pool.chunks[address].size, chunk_step));
        std::vector<block*>& open = open_pools_[pool_keys_[&pool]];
        if (open.empty() || open.back() != &pool) {
            std::erase(open, &pool);
            open.push_back(&pool);
        }
    }
}

void* memory_table::allocate_host(const context& owner, device* home, ze_memory_type_t type,
                                  size_t size, size_t alignment)
{
    const size_t length = round_up(size, host_page);
    // Shared memory that belongs to none of several cards is plain host memory.
    if (type == ZE_MEMORY_TYPE_SHARED && config().machine.migrates &&
        (home != nullptr || owner.owner->devices.size() == 1)) {
        auto both = std::make_unique<migrating_memory>(length, alignment);
        block& added =
            add(owner, home, block::origin::plain, reinterpret_cast<uintptr_t>(both->pages), size);
        added.type = type;
        added.migrates = std::move(both);
        return added.migrates->pages;
    }
    void* pages = map_pages(length, alignment, PROT_READ | PROT_WRITE);
    if (length >= huge_page) {
        madvise(pages, length, MADV_HUGEPAGE);
    }
    try {
        mutex.admitting_readers([&] { back_end::pin(pages, length); });
    } catch (const refusal&) {
        munmap(pages, length);
        throw;
    }
    add(owner, home, block::origin::plain, reinterpret_cast<uintptr_t>(pages), size).type = type;
    return pages;
}

block& memory_table::add_import(const context& owner, device& home, std::unique_ptr<storage> buffer)
{
    block& added =
        add(owner, &home, block::origin::import, take_addresses(buffer->size, 0), buffer->size);
    added.memory = std::move(buffer);
    return added;
}

void memory_table::free(const context& owner, const void* pointer)
{
    const auto address = reinterpret_cast<uintptr_t>(pointer);
    block* whole = find(owner, pointer);
    auto* freed = whole != nullptr ? find_range(whole->chunks, address) : nullptr;
    enforce(freed != nullptr && whole->kind != block::origin::mapping,
            "the pointer is not a live allocation");
    // A handle to a pool's chunk opens to an address inside the import.
    enforce(freed->first == address || whole->kind == block::origin::import,
            "the pointer is inside an allocation");
    enforce_unused(freed->second.users, "the memory is in use by a command");

    const bool pooled = whole->kind == block::origin::pool;
    const bool parks = mode().park_freed && whole->kind == block::origin::plain && whole->memory;
    if (pooled) {
        free_pooled(*whole, address);
    } else if (mode().stale_peers) {
        for (int card = 0; card < config().machine.cards; ++card) {
            if ((whole->peers & ~owner.cards & card_bit(card)) != 0) {
                stale_mappings.emplace(whole->base, card);
            }
        }
    }
    if (!pooled && !parks) {
        remove(*whole);
        return;
    }
    if (parks) {
        close_export(*whole->memory);
    }
    whole->chunks.erase(address);
    if (whole->chunks.empty()) {
        idle_.push_back(whole);
    }
    if (idle_.size() > max_idle) {
        remove(*idle_.front());
    }
}

void memory_table::remove(block& doomed)
{
    if (doomed.readers > 0) {
        record_violation("a query in another thread is reading the allocation's record");
        while (doomed.readers > 0) {
            std::this_thread::yield();
        }
    }
    if (doomed.memory) {
        close_export(*doomed.memory);
        std::erase_if(dropped_handles_,
                      [&](const auto& each) { return each.first.second == doomed.memory.get(); });
        if (doomed.kind != block::origin::mapping && mode().reuse_addresses) {
            addresses_.give_back(doomed.base, round_up(doomed.size, device_page));
        }
    }
    if (const auto key = pool_keys_.extract(&doomed)) {
        std::erase(open_pools_[key.mapped()], &doomed);
        if (open_pools_[key.mapped()].empty()) {
            open_pools_.erase(key.mapped());
        }
    }
    std::erase(idle_, &doomed);
    auto node = blocks_.extract(doomed.base);
    mutex.admitting_readers([&] {
        if (!doomed.memory && !doomed.migrates) {
            void* pages = reinterpret_cast<void*>(doomed.base);
            back_end::unpin(pages);
            munmap(pages, round_up(doomed.size, host_page));
        }
        node = {};
    });
}

void memory_table::trim()
{
    while (!idle_.empty()) {
        remove(*idle_.front());
    }
}

int memory_table::export_fd(block& exported)
{
    require(exported.memory != nullptr, ZE_RESULT_ERROR_UNSUPPORTED_FEATURE);
    require(exported.exportable, ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY);
    storage& buffer = *exported.memory;
    if (buffer.lent_fd < 0) {
        buffer.lent_fd = mutex.admitting_readers([&] { return buffer.lend(); });
        exports_[buffer.lent_fd] = &buffer;
    }
    return buffer.lent_fd;
}

void memory_table::close_export(storage& buffer)
{
    if (buffer.lent_fd >= 0) {
        exports_.erase(buffer.lent_fd);
        buffer.recall();
        buffer.lent_fd = -1;
        buffer.handles = 0;
    }
}

void memory_table::drop_handles(storage& buffer, int count)
{
    if (count != 0) {
        dropped_handles_[{buffer.lent_fd, &buffer}] += count;
    }
    buffer.handles -= count;
    if (buffer.handles == 0) {
        close_export(buffer);
    }
}

void memory_table::put_handle(int fd)
{
    const auto found = exports_.find(fd);
    if (found != exports_.end() && found->second->handles > 0) {
        if (--found->second->handles == 0) {
            close_export(*found->second);
        }
        return;
    }
    const auto dropped = dropped_handles_.lower_bound({fd, nullptr});
    enforce(dropped != dropped_handles_.end() && dropped->first.first == fd,
            "the handle was put already, or its memory is freed");
    if (--dropped->second == 0) {
        dropped_handles_.erase(dropped);
    }
}

void memory_table::count(census& now) const
{
    for (const auto& [base, each] : blocks_) {
        (each.kind == block::origin::import ? now.imports : now.allocations) +=
            std::ssize(each.chunks);
    }
    now.exports = std::ssize(exports_);
    now.host_imports = std::ssize(host_imports);
}

} // namespace zesim
