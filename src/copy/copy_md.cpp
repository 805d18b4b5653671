#include "copy/copy_md.h"

#include "base/device/expected_gpu.h"
#include "base/memory/own_buffer.h"
#include "base/util/config_parser.h"
#include "ucx/ucp_habits.h"

#include <fcntl.h>

namespace ucxze::copy
{
namespace
{

struct copy_memh : memh {
    copy_memh(core& parts, const void* address, size_t length)
        : memh(address, length,
               parts.memory.verify_span(reinterpret_cast<uintptr_t>(address), length))
    {
        if (memory.where.kind == memory_kind::pageable) {
            pinnable.emplace(parts.pinned, start, length);
        } else {
            counted_in = &parts.memory;
            counted_in->count_registration(memory, +1);
        }
    }
    // Before the driver has started, all memory is pageable.
    copy_memh(plugin_state& plugin, const void* address, size_t length)
        : memh(address, length), early(std::make_unique<early_pin>(plugin, *this))
    {
    }
    ~copy_memh()
    {
        if (counted_in != nullptr) {
            counted_in->count_registration(memory, -1);
        }
    }

    struct early_pin final : plugin_state::early_user {
        early_pin(plugin_state& plugin, copy_memh& owner) : plugin(plugin), owner(owner)
        {
            plugin.add(*this);
        }
        ~early_pin() { plugin.remove(*this); }
        void join(core& parts) override
        {
            owner.pinnable.emplace(parts.pinned, owner.start, owner.length);
        }

        plugin_state& plugin;
        copy_memh& owner;
    };

    memtype_cache* counted_in = nullptr;
    std::optional<pins::registration> pinnable;
    std::unique_ptr<early_pin> early;
    memory_owner allocated; // host or shared memory
    std::unique_ptr<own_buffer> allocated_on_device;
};

copy_memh* memh_of(uct_mem_h handle)
{
    return static_cast<copy_memh*>(static_cast<memh*>(handle));
}

} // namespace

struct copy_md::entry_points {
    static constexpr const char* name = "ze_cpy";

    static copy_md& of(abi::md* handle) { return static_cast<copy_md&>(*handle); }

    static ucs_status_t query(abi::md* handle, abi::md_attr* attributes) noexcept
    {
        abi::uct_md_base_md_query(attributes);
        attributes->flags =
            ucp_habits::copies_without_registering | abi::md_attr::flag_invalidate_rma;
        attributes->reg_mem_types = all_memory_types;
        attributes->access_mem_types = all_memory_types;
        attributes->alloc_mem_types = gpu_memory_types;
        attributes->detect_mem_types = gpu_memory_types;
        attributes->dmabuf_mem_types =
            of(handle).dmabufs_.is_enabled ? abi::bit(UCS_MEMORY_TYPE_ZE_DEVICE) : 0;
        attributes->max_alloc = SIZE_MAX;
        return UCS_OK;
    }

    static ucs_status_t allocate(abi::md* handle, size_t* length, void** address,
                                 ucs_memory_type_t type, ucs_sys_device_t sys_device,
                                 unsigned flags, const char* /*purpose*/,
                                 uct_mem_h* allocated) noexcept
    {
        const auto work = [&] {
            copy_md& self = of(handle);
            if (from_ucx(type) == memory_kind::pageable || (flags & UCT_MD_MEM_FLAG_FIXED) != 0) {
                return UCS_ERR_UNSUPPORTED;
            }
            core& parts = self.gpu_core().start();
            const device* gpu = sys_device == UCS_SYS_DEVICE_ID_UNKNOWN
                                    ? &self.default_device(parts)
                                    : parts.gpus.find(sys_device);
            if (gpu == nullptr) {
                throw error(UCS_ERR_NO_DEVICE,
                            format("system device %u is not a Level Zero GPU", sys_device));
            }
            memory_owner memory;
            std::unique_ptr<own_buffer> on_device;
            if (from_ucx(type) == memory_kind::device) {
                on_device =
                    std::make_unique<own_buffer>(parts.memory, allocate_for_export(*gpu, *length));
            } else {
                memory = allocate_memory(from_ucx(type), *gpu, *length);
            }
            *address = on_device ? on_device->address() : memory.get();
            auto* made = new copy_memh(parts, *address, *length);
            made->allocated = std::move(memory);
            made->allocated_on_device = std::move(on_device);
            *allocated = static_cast<memh*>(made);
            return UCS_OK;
        };
        return guarded(name, work,
                       (flags & UCT_MD_MEM_FLAG_HIDE_ERRORS) != 0 ? UCS_LOG_LEVEL_DIAG
                                                                  : UCS_LOG_LEVEL_ERROR);
    }

    static ucs_status_t free(abi::md* /*handle*/, uct_mem_h allocated) noexcept
    {
        return guarded(name, [&] {
            delete memh_of(allocated);
            return UCS_OK;
        });
    }

    static ucs_status_t register_memory(abi::md* handle, void* address, size_t length,
                                        const abi::mem_reg_params* /*params*/,
                                        uct_mem_h* registered) noexcept
    {
        return guarded(name, [&] {
            core* const parts = of(handle).gpu_core().find();
            *registered = static_cast<memh*>(
                parts != nullptr ? new copy_memh(*parts, address, length)
                                 : new copy_memh(*of(handle).shared, address, length));
            return UCS_OK;
        });
    }

    static ucs_status_t deregister(abi::md* /*handle*/,
                                   const abi::mem_dereg_params* params) noexcept
    {
        return guarded(name, [&] {
            const dereg_request request(*params);
            delete memh_of(request.handle);
            // No other process has a key to invalidate.
            if (request.invalidates && request.completion != nullptr) {
                complete(*request.completion, UCS_OK);
            }
            return UCS_OK;
        });
    }

    static ucs_status_t query_memory(abi::md* handle, const void* pointer, size_t length,
                                     abi::mem_attr* attributes) noexcept
    {
        return guarded(name, [&] {
            core* const parts = of(handle).gpu_core().find();
            if (parts == nullptr) {
                return ucp_habits::not_our_memory;
            }
            const auto address = reinterpret_cast<uintptr_t>(pointer);
            const allocation memory = parts->memory.verify_span(address, length);
            if (memory.where.kind == memory_kind::pageable) {
                return ucp_habits::not_our_memory;
            }
            of(handle).describe(*parts, memory, address, *attributes);
            return UCS_OK;
        });
    }

    static ucs_status_t detect(abi::md* handle, const void* pointer, size_t length,
                               ucs_memory_type_t* type) noexcept
    {
        abi::mem_attr attributes{};
        attributes.field_mask = UCT_MD_MEM_ATTR_FIELD_MEM_TYPE;
        const ucs_status_t status = query_memory(handle, pointer, length, &attributes);
        if (status == UCS_OK) {
            *type = attributes.mem_type;
        }
        return status;
    }

    static ucs_status_t unpack_key(abi::component* /*owner*/, const void* /*packed*/,
                                   const abi::rkey_unpack_params* /*params*/, uct_rkey_t* key,
                                   void** handle) noexcept
    {
        *key = 0;
        *handle = nullptr;
        return UCS_OK;
    }

    static constexpr abi::md_ops table{
        .close = [](abi::md* handle) noexcept { delete &of(handle); },
        .query = query,
        .mem_alloc = abi::as_mem_alloc<allocate>,
        .mem_free = free,
        .mem_advise = unsupported,
        .mem_reg = register_memory,
        .mem_dereg = deregister,
        .mem_query = query_memory,
        .mkey_pack = nothing_to_do,
        .mem_attach = unsupported,
        .detect_memory_type = detect,
    };
};

copy_md::copy_md(abi::component& owner, const md_settings& config)
    : md(owner, entry_points::table), device_ordinal_(config.device_ordinal),
      dmabufs_(config.dmabuf != 0)
{
    listed_device(); // says at once if the setting is wrong
}

const device& copy_md::default_device(const core& parts) const
{
    return pick_device("UCX_ZE_COPY_DEVICE_ORDINAL", device_ordinal_, parts.gpus.tiles());
}

abi::tl_device copy_md::listed_device() const
{
    abi::tl_device listed{{}, UCT_DEVICE_TYPE_ACC, UCS_SYS_DEVICE_ID_UNKNOWN};
    if (const core* parts = gpu_core().find()) {
        default_device(*parts).name.copy(listed.name, sizeof(listed.name) - 1);
        listed.sys_device = default_device(*parts).sys_device;
        return listed;
    }
    const expected_gpu gpu = expect_gpu(device_ordinal_);
    gpu.name.copy(listed.name, sizeof(listed.name) - 1);
    if (gpu.pci) {
        listed.sys_device = system_device_of(*gpu.pci, gpu.tile);
    }
    return listed;
}

void copy_md::describe(core& parts, const allocation& memory, uintptr_t address,
                       abi::mem_attr& attributes)
{
    attributes.mem_type = to_ucx(memory.where.kind);
    if (ucp_habits::is_detecting(attributes)) {
        if (ucp_habits::must_take_for_device_memory(memory.where)) {
            attributes.mem_type = UCS_MEMORY_TYPE_ZE_DEVICE;
        }
        if (ucp_habits::can_be_told_to_stage && attributes.mem_type == UCS_MEMORY_TYPE_ZE_DEVICE &&
            !dmabufs_.covers(parts, memory)) {
            attributes.mem_flags &= ~ucp_habits::offered_to_network_cards;
        }
    }
    attributes.sys_dev =
        memory.where.on_gpu() ? memory.where.owner->sys_device : UCS_SYS_DEVICE_ID_UNKNOWN;
    attributes.base_address = reinterpret_cast<void*>(memory.base);
    attributes.alloc_length = memory.size;
    attributes.dmabuf_fd = UCT_DMABUF_FD_INVALID;
    attributes.dmabuf_offset = 0;

    constexpr uint64_t dmabuf_fields =
        UCT_MD_MEM_ATTR_FIELD_DMABUF_FD | UCT_MD_MEM_ATTR_FIELD_DMABUF_OFFSET;
    const std::optional<dmabuf> exported = (attributes.field_mask & dmabuf_fields) != 0
                                               ? dmabufs_.export_plain(parts, memory)
                                               : std::nullopt;
    if (!exported) {
        return;
    }
    attributes.dmabuf_offset = exported->offset + (address - memory.base);
    if ((attributes.field_mask & UCT_MD_MEM_ATTR_FIELD_DMABUF_FD) != 0) {
        attributes.dmabuf_fd =
            fcntl(exported->fd.get(), F_DUPFD_CLOEXEC, 0); // the caller closes it
        if (attributes.dmabuf_fd < 0) {
            throw_errno("duplicating a dma-buf");
        }
    }
}

abi::component copy_md::make_component()
{
    abi::component made = ucxze::make_component(
        entry_points::name,
        make_setting_table(
            "ze_cpy memory domain", "ZE_COPY_", sizeof(md_settings),
            {
                {"DEVICE_ORDINAL", "0",
                 "The device, counting tiles, that UCX lists and allocates on unless asked for\n"
                 "another. Copies run on the device that owns the buffer.",
                 offsetof(md_settings, device_ordinal), setting_types::index},
                {"DMABUF", "y", "Offer device memory to network cards as a dma-buf.",
                 offsetof(md_settings, dmabuf), setting_types::yes_no},
            }));
    made.md_open = open_md<copy_md, md_settings>;
    made.rkey_unpack = abi::as_rkey_unpack<entry_points::unpack_key>;
    made.rkey_release = nothing_to_do;
    return made;
}

} // namespace ucxze::copy
