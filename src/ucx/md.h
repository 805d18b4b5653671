// What the memory domains of both transports share. Any thread may call a domain.
#pragma once

#include "base/util/shared_instance.h"
#include "ucx/boundary.h"
#include "ucx/plugin_state.h"
#include "ucx/release/abi.h"

namespace ucxze
{

constexpr uint64_t gpu_memory_types = abi::bit(UCS_MEMORY_TYPE_ZE_HOST) |
                                      abi::bit(UCS_MEMORY_TYPE_ZE_DEVICE) |
                                      abi::bit(UCS_MEMORY_TYPE_ZE_MANAGED);
constexpr uint64_t all_memory_types = gpu_memory_types | abi::bit(UCS_MEMORY_TYPE_HOST);

ucs_memory_type_t to_ucx(memory_kind kind);
// A type that is not Level Zero's counts as pageable.
memory_kind from_ucx(ucs_memory_type_t type);

inline void complete(uct_completion_t& completion, ucs_status_t status)
{
    uct_completion_update_status(&completion, status);
    if (--completion.count == 0) {
        completion.func(&completion);
    }
}

// What a uct_mem_h points to.
struct memh {
    memh(const void* address, size_t length, const allocation& memory = {})
        : start(reinterpret_cast<uintptr_t>(address)), length(length), memory(memory)
    {
    }

    bool covers(uintptr_t address, size_t bytes) const
    {
        return address - start <= length && bytes <= length - (address - start);
    }

    const uintptr_t start;
    const size_t length;
    const allocation memory; // empty if the registration may outlive it
    leak_tracker::entry<object_kind::registration> counted;
};

struct dereg_request {
    // Throws if there is no handle.
    explicit dereg_request(const abi::mem_dereg_params& params);

    uct_mem_h handle;
    bool invalidates;
    uct_completion_t* completion;
};

class md : public abi::md
{
public:
    md(abi::component& owner, const abi::md_ops& table) : abi::md{&table, &owner} {}

    lazy_core& gpu_core() const { return shared->gpu_core; }

    // The device with that number among `candidates`, or the first after one message.
    static const device& pick_device(const char* variable, unsigned ordinal,
                                     std::span<const device* const> candidates);

    const shared_instance<plugin_state> shared;
};

template <typename Domain, typename Settings>
ucs_status_t open_md(abi::component* owner, const char* /*name*/, const void* config,
                     abi::md** opened) noexcept
{
    return guarded(owner->name, [&] {
        *opened = new Domain(*owner, *static_cast<const Settings*>(config));
        return UCS_OK;
    });
}

// A component with one memory domain, also where there is no GPU: UCP needs a ze_copy of its own to
// choose a protocol for a peer's device memory.
// The caller adds md_open and the remote key functions.
abi::component make_component(const char* name, const ucs_config_global_list_entry_t& md_settings);
void register_component(abi::component& component, abi::tl& transport);

} // namespace ucxze
