// Where a buffer lies.
#pragma once

#include "base/device/node.h"

namespace ucxze
{

enum class memory_kind : uint8_t { pageable, pinned, device, shared };

inline const char* name_of(memory_kind kind)
{
    constexpr const char* names[] = {"pageable", "pinned", "device", "shared"};
    return names[static_cast<size_t>(kind)];
}

struct place {
    memory_kind kind = memory_kind::pageable;
    // An import from a device that this process cannot see; `owner` is where it was imported.
    bool foreign = false;
    // Then no other card can use it. Set where a copy crosses cards, and on imports.
    bool may_be_compressed = false;
    const device* owner = nullptr;     // of device and shared memory
    const ze_driver* driver = nullptr; // of all but pageable memory

    bool on_gpu() const { return owner != nullptr; }
    bool migrates() const { return kind == memory_kind::shared && owner->migrates_shared_memory; }
    // The CPU cannot reach it, or would take it from under an engine.
    bool needs_engine() const { return kind == memory_kind::device || migrates(); }
    // As in "GPU0 device".
    std::string text() const { return (on_gpu() ? owner->name + " " : "") + name_of(kind); }
    bool operator==(const place&) const = default;

    static place of(memory_kind kind, const device& gpu)
    {
        const bool on_gpu = kind == memory_kind::device || kind == memory_kind::shared;
        return {kind, false, false, on_gpu ? &gpu : nullptr,
                kind == memory_kind::pageable ? nullptr : gpu.driver};
    }
    static place memory_of(const device& gpu) { return of(memory_kind::device, gpu); }
    static place pinned_for(const ze_driver& driver)
    {
        return {memory_kind::pinned, false, false, nullptr, &driver};
    }
};

} // namespace ucxze
