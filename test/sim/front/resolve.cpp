// From a pointer and a size to the pieces that an engine copies.
#include "memory.h"

#include <utility>

namespace zesim
{
namespace
{

/// Adds the stretch up to the next edge of a host import; returns its size.
size_t add_unknown(uintptr_t address, size_t size, bool written, operand& result)
{
    auto& imports = memory().host_imports;
    use_count* users = nullptr;
    if (auto* import = find_range(imports, address)) {
        size = std::min(size, import->first + import->second.size - address);
        users = &import->second.users;
    } else if (const auto next = imports.upper_bound(address); next != imports.end()) {
        size = std::min(size, next->first - address);
    }
    enforce(address < config().machine.first_address,
            "the device pointer is freed, or belongs to another context or driver");
    back_end::check_pageable(address, written);
    result.pieces.push_back({nullptr, address, size, false, users});
    return size;
}

/// Adds the stretch that lies in one buffer of the block; returns its size.
size_t add_known(block& whole, uintptr_t address, size_t size, operand& result)
{
    auto* allocation = find_range(whole.chunks, address);
    enforce(allocation != nullptr, "the memory is freed");
    const size_t room = allocation->first + allocation->second.size - address;
    enforce(size <= room || whole.kind == block::origin::mapping,
            "the range overruns its allocation", ZE_RESULT_ERROR_INVALID_SIZE);
    piece part{whole.memory.get(), address, std::min(size, room), whole.compressed,
               &allocation->second.users};
    if (whole.memory) {
        part.offset = address - whole.base + whole.memory_offset;
        if (part.offset >= whole.memory->size) {
            part.offset -= whole.memory->size;
            part.memory = whole.second_tile.get();
        }
        part.size = std::min(part.size, part.memory->size - part.offset);
    }
    if (whole.migrates) {
        part.offset =
            reinterpret_cast<uintptr_t>(whole.migrates->device_copy) + address - whole.base;
        result.migrates = whole.migrates.get();
        result.cpu_reachable = false;
    }
    result.pieces.push_back(part);
    result.cpu_reachable &=
        whole.kind != block::origin::import && !whole.compressed && !whole.second_tile;
    return part.size;
}

/// Returns whether this is the card's first use of another card's block.
bool reach(block& whole, int card, operand& result)
{
    if (!whole.memory || whole.memory->card == card) {
        return false;
    }
    require(can_copy(card, whole.memory->card), ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY);
    result.cpu_reachable = false;
    result.garbled |= access_between(card, whole.memory->card) == peer_access::garbage ||
                      (mode().stale_peers && memory().stale_mappings.contains({whole.base, card}));
    return (whole.peers.fetch_or(card_bit(card)) & card_bit(card)) == 0;
}

} // namespace

void resolve(const context& owner, int card, const void* pointer, size_t size, bool written,
             operand& result)
{
    result.cpu_reachable = true;
    std::vector<std::shared_ptr<storage>> newly_mapped;
    std::shared_lock reading(memory().mutex);
    bool in_mapping = false;
    for (auto address = reinterpret_cast<uintptr_t>(pointer); size != 0;) {
        block* whole = memory().find(owner, reinterpret_cast<void*>(address));
        enforce(whole != nullptr || !in_mapping, "the range overruns its virtual mappings",
                ZE_RESULT_ERROR_INVALID_SIZE);
        if (whole != nullptr && reach(*whole, card, result)) {
            newly_mapped.push_back(whole->memory);
        }
        const size_t taken = whole != nullptr ? add_known(*whole, address, size, result)
                                              : add_unknown(address, size, written, result);
        in_mapping = whole != nullptr;
        address += taken;
        size -= taken;
    }
    reading.unlock();

    // Intel's driver maps a peer's buffer through its export fd, and then closes that.
    for (const auto& buffer : newly_mapped) {
        const std::lock_guard writing(memory().mutex);
        memory().drop_handles(*buffer, buffer->handles);
    }
}

void resolve_argument(const context& owner, int card, uintptr_t argument, operand& result)
{
    std::shared_lock reading(memory().mutex);
    block* whole = memory().find(owner, reinterpret_cast<void*>(argument));
    // Intel's driver takes an imported host pointer, but the kernel then faults.
    enforce(whole != nullptr, "a kernel's buffer is none of the driver's allocations");
    const auto* allocation = find_range(whole->chunks, argument);
    enforce(allocation != nullptr, "the memory is freed");
    uintptr_t address = allocation->first;
    const size_t size = allocation->second.size;
    reading.unlock();

    const size_t first = result.pieces.size();
    result.garbled = false;
    resolve(owner, card, reinterpret_cast<void*>(address), size, true, result);
    for (piece& part : std::span(result.pieces).subspan(first)) {
        part.address = std::exchange(address, address + part.size);
        part.garbled = result.garbled;
    }
}

} // namespace zesim
