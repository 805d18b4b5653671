#include "ipc/ipc_md.h"

#include "base/util/config_parser.h"
#include "ipc/rkey.h"
#include "ucx/ucp_habits.h"

#include <cstring>

namespace ucxze::ipc
{
namespace
{

constexpr const char* name = "ze_ipc";

ipc_md& md_of(abi::md* handle)
{
    return static_cast<ipc_md&>(*handle);
}

struct ipc_memh : memh {
    ipc_memh(const void* address, size_t bytes) : memh(address, bytes), range(start, length) {}

    exportable_range range;
};

ipc_memh& memh_of(uct_mem_h handle)
{
    return static_cast<ipc_memh&>(*static_cast<memh*>(handle));
}

ipc_resources resources_of(core& parts, uint64_t process_id)
{
    return {parts.for_transfers(), process_id,    parts.fds,    parts.releases,
            parts.memory,          parts.exports, parts.imports};
}

std::vector<const device*> root_devices(const node& gpus)
{
    std::vector<const device*> roots;
    for (const device& gpu : gpus.devices()) {
        if (gpu.is_root) {
            roots.push_back(gpu.spans_tiles ? &gpus.devices()[gpu.index + 1] : &gpu);
        }
    }
    return roots;
}

ucs_status_t query(abi::md* /*handle*/, abi::md_attr* attributes) noexcept
{
    abi::uct_md_base_md_query(attributes);
    attributes->flags = UCT_MD_FLAG_REG | UCT_MD_FLAG_NEED_RKEY | UCT_MD_FLAG_INVALIDATE |
                        abi::md_attr::flag_invalidate_rma | abi::md_attr::flag_invalidate_amo |
                        abi::md_attr::flag_memtype_copy | ucp_habits::not_for_its_own_copies;
    attributes->reg_mem_types = abi::bit(UCS_MEMORY_TYPE_ZE_DEVICE);
    attributes->cache_mem_types = abi::bit(UCS_MEMORY_TYPE_ZE_DEVICE);
    attributes->access_mem_types = all_memory_types;
    attributes->rkey_packed_size = sizeof(packed_key);
    return UCS_OK;
}

// Takes any memory, of which only device memory gives a key that can be unpacked.
ucs_status_t register_memory(abi::md* /*handle*/, void* address, size_t length,
                             const abi::mem_reg_params* /*params*/, uct_mem_h* registered) noexcept
{
    return guarded(name, [&] {
        *registered = static_cast<memh*>(new ipc_memh(address, length));
        return UCS_OK;
    });
}

// An invalidation ends inside the call.
ucs_status_t deregister(abi::md* handle, const abi::mem_dereg_params* params) noexcept
{
    return guarded(name, [&] {
        const dereg_request request(*params);
        const std::unique_ptr<ipc_memh> registered(&memh_of(request.handle));
        if (exchange::sides* const sides = md_of(handle).peers->find_made()) {
            sides->exports.withdraw(registered->range, request.invalidates);
        }
        if (request.invalidates && request.completion != nullptr) {
            complete(*request.completion, UCS_OK);
        }
        return UCS_OK;
    });
}

packed_key key_for(ipc_md& domain, ipc_memh& registered, const void* address, size_t length,
                   const abi::mkey_pack_params& params)
{
    const uintptr_t start =
        address != nullptr ? reinterpret_cast<uintptr_t>(address) : registered.start;
    const size_t bytes = address != nullptr ? length : registered.length;
    if (!registered.covers(start, bytes)) {
        throw error(UCS_ERR_INVALID_ADDR, "a key's range must lie within its registration");
    }
    const bool is_revocable = (params.field_mask & abi::mkey_pack_params::field_flags) != 0 &&
                              (params.flags & abi::mkey_pack_params::flag_invalidate_rma) != 0;
    exchange::sides* const sides = domain.peers->find();
    return sides != nullptr ? sides->exports.pack(registered.range, start, bytes, is_revocable)
                            : packed_key{}.sealed();
}

ucs_status_t pack_key(abi::md* handle, uct_mem_h memory, void* address, size_t length,
                      const abi::mkey_pack_params* params, void* packed) noexcept
{
    return guarded(name, [&] {
        // ucx_perftest packs a key for host memory that it has not registered with us.
        const packed_key key =
            memory != UCT_MEM_HANDLE_NULL
                ? key_for(md_of(handle), memh_of(memory), address, length, *params)
                : packed_key{}.sealed();
        std::memcpy(packed, &key, sizeof(key));
        return UCS_OK;
    });
}

ucs_status_t unpack_key(abi::component* /*owner*/, const void* packed,
                        const abi::rkey_unpack_params* params, uct_rkey_t* unpacked,
                        void** handle) noexcept
{
    return guarded(name, [&] {
        exchange* peers = shared_instance<exchange>::current();
        if (peers == nullptr) {
            throw error(UCS_ERR_INVALID_PARAM,
                        "a key can be unpacked only while a memory domain is open");
        }
        exchange::sides* sides = peers->find();
        // A process that has no use for a GPU does not start the driver for a peer's sake.
        if (sides == nullptr && ucp_habits::is_unpacking(*params)) {
            return ucp_habits::take_another_route;
        }
        const auto fall_back = [&sides](const std::exception& failure) {
            const std::string message =
                format("ze_ipc: a peer's buffer is reached by a slower route: %s", failure.what());
            if (sides != nullptr) {
                sides->parts.stats.fall_back(counter_id::fallback_ipc, message);
            } else {
                ucs_diag("%s", message.c_str());
            }
            return ucp_habits::take_another_route;
        };
        try {
            const packed_key key = packed_key::parse(packed);
            if (key.length == 0) {
                return ucp_habits::take_another_route; // its owner has said why
            }
            sides = &peers->start();
            const ucs_sys_device_t near = ucp_habits::device_of_message(*params);
            auto* made = new rkey(sides->imports, key, sides->parts.gpus.find(near),
                                  near != UCS_SYS_DEVICE_ID_UNKNOWN);
            *unpacked = reinterpret_cast<uct_rkey_t>(made);
            *handle = nullptr;
            return UCS_OK;
        } catch (const peer_error& failure) {
            return fall_back(failure);
        } catch (const error& failure) {
            if (failure.status() == UCS_ERR_INVALID_PARAM) {
                throw;
            }
            return fall_back(failure);
        }
    });
}

constexpr abi::md_ops table{
    .close = [](abi::md* handle) noexcept { delete &md_of(handle); },
    .query = query,
    .mem_alloc = unsupported,
    .mem_free = unsupported,
    .mem_advise = unsupported,
    .mem_reg = register_memory,
    .mem_dereg = deregister,
    .mem_query = unsupported,
    .mkey_pack = pack_key,
    .mem_attach = unsupported,
    .detect_memory_type = unsupported,
};

ucs_config_global_list_entry_t setting_table()
{
    namespace types = setting_types;
    return make_setting_table(
        "ze_ipc memory domain", "ZE_IPC_", sizeof(ipc_settings),
        {
            {"DEVICE_ORDINAL", "0",
             "The root device that imports memory of a card which this process cannot see, when\n"
             "the local buffer's device is not known.",
             offsetof(ipc_settings, device_ordinal), types::index},
            {"ENABLE_CACHE", "y", "Keep a peer's memory imported after its last key is released.",
             offsetof(ipc_settings, enable_cache), types::yes_no},
            {"CACHE_MAX_REGIONS", "16384",
             "The most allocations of all peers that stay imported. Those in use are never "
             "evicted.",
             offsetof(ipc_settings, imports.count), types::count},
            {"CACHE_MAX_SIZE", "2T", "The most bytes of all peers that stay imported.",
             offsetof(ipc_settings, imports.bytes), types::size_limit},
            {"EXPORT_MAX_REGIONS", "65536",
             "The most imports of our memory that all peers together may keep.",
             offsetof(ipc_settings, exports.count), types::count},
            {"EXPORT_MAX_SIZE", "8T",
             "The most bytes of our memory that all peers together may keep.",
             offsetof(ipc_settings, exports.bytes), types::size_limit},
            {"SOCKET_DIR", "",
             "A folder that processes in separate network namespaces share, for their sockets.",
             offsetof(ipc_settings, socket_dir), types::folder},
        });
}

} // namespace

exchange::sides::sides(core& parts, uint64_t process_id, const ipc_settings& config)
    : parts(parts),
      default_device(md::pick_device("UCX_ZE_IPC_DEVICE_ORDINAL", config.device_ordinal,
                                     root_devices(parts.gpus))),
      exports(resources_of(parts, process_id), config),
      imports(std::make_shared<importer>(resources_of(parts, process_id), config, default_device))
{
}

exchange::exchange(const ipc_settings& config) : socket_dir_(config.socket_dir), config_(config)
{
    config_.socket_dir = socket_dir_.data();
    find();
}

exchange::sides& exchange::start()
{
    return sides_.get(
        [this] { return sides(plugin_->gpu_core.start(), plugin_->process_id(), config_); });
}

ipc_md::ipc_md(abi::component& owner, const ipc_settings& config) : md(owner, table), peers(config)
{
}

abi::component ipc_md::make_component()
{
    abi::component made = ucxze::make_component(name, setting_table());
    made.md_open = open_md<ipc_md, ipc_settings>;
    made.rkey_unpack = abi::as_rkey_unpack<unpack_key>;
    made.rkey_release = [](abi::component*, uct_rkey_t key, void*) noexcept {
        delete reinterpret_cast<rkey*>(key);
        return UCS_OK;
    };
    return made;
}

} // namespace ucxze::ipc
