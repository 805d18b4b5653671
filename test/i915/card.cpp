#include "test/i915/card.h"

#include "test/i915/batch.h"

#include <fcntl.h>
#include <libdrm/i915_drm.h>

#include <cerrno>
#include <chrono>
#include <cstring>

namespace i915_stub
{
namespace
{

constexpr int arc_a770_id = 0x56a0;
constexpr int arc_a770_revision = 8;
constexpr int timestamp_hz = 19'200'000;
constexpr uint64_t address_space_size = uint64_t{1} << 48;
constexpr uint64_t region_size = uint64_t{16} << 30;
/// A buffer's mmap offset is its handle, shifted by this.
constexpr int mmap_offset_shift = 32;

template <typename type>
type& as(void* argument)
{
    return *static_cast<type*>(argument);
}

template <typename type>
std::span<type> user_array(uint64_t address, size_t count)
{
    return {reinterpret_cast<type*>(address), count};
}

int valid_if(bool valid)
{
    return valid ? 0 : EINVAL;
}

int get_parameter(const drm_i915_getparam& get)
{
    switch (get.param) {
    case I915_PARAM_CHIPSET_ID:
        *get.value = arc_a770_id;
        return 0;
    case I915_PARAM_REVISION:
        *get.value = arc_a770_revision;
        return 0;
    case I915_PARAM_HAS_EXEC_SOFTPIN:
        *get.value = 1;
        return 0;
    case I915_PARAM_HAS_SCHEDULER:
        *get.value = I915_SCHEDULER_CAP_ENABLED | I915_SCHEDULER_CAP_PRIORITY |
                     I915_SCHEDULER_CAP_PREEMPTION;
        return 0;
    case I915_PARAM_CS_TIMESTAMP_FREQUENCY:
        *get.value = timestamp_hz;
        return 0;
    default:
        return EINVAL;
    }
}

int get_context_parameter(drm_i915_gem_context_param& get)
{
    get.value = get.param == I915_CONTEXT_PARAM_GTT_SIZE ? address_space_size : 1;
    return valid_if(get.param == I915_CONTEXT_PARAM_GTT_SIZE ||
                    get.param == I915_CONTEXT_PARAM_VM ||
                    get.param == I915_CONTEXT_PARAM_PERSISTENCE);
}

// Each describe_ function fills a zeroed answer and returns its size.

size_t describe_topology(drm_i915_query_topology_info& topology)
{
    topology.max_slices = 1;
    topology.max_subslices = 32;
    topology.max_eus_per_subslice = 16;
    topology.subslice_offset = 1;
    topology.subslice_stride = topology.max_subslices / 8;
    topology.eu_offset = topology.subslice_offset + topology.subslice_stride;
    topology.eu_stride = topology.max_eus_per_subslice / 8;
    size_t mask_bytes = topology.eu_offset + size_t{topology.max_subslices} * topology.eu_stride;
    std::memset(topology.data, 0xff, mask_bytes);
    return sizeof topology + mask_bytes;
}

size_t describe_engines(drm_i915_query_engine_info& info)
{
    constexpr uint16_t compute = 4; // older headers have no name for this class
    constexpr i915_engine_class_instance engines[] = {{I915_ENGINE_CLASS_RENDER, 0},
                                                      {I915_ENGINE_CLASS_COPY, 0},
                                                      {compute, 0},
                                                      {compute, 1},
                                                      {compute, 2},
                                                      {compute, 3}};
    for (const i915_engine_class_instance& engine : engines) {
        info.engines[info.num_engines++].engine = engine;
    }
    return sizeof info + info.num_engines * sizeof info.engines[0];
}

size_t describe_regions(drm_i915_query_memory_regions& info, int tiles)
{
    auto add = [&info](uint16_t memory_class, uint16_t instance) {
        drm_i915_memory_region_info& added = info.regions[info.num_regions++];
        added.region = {memory_class, instance};
        added.probed_size = added.unallocated_size = region_size;
    };
    add(I915_MEMORY_CLASS_SYSTEM, 0);
    for (int tile = 0; tile < tiles; ++tile) {
        add(I915_MEMORY_CLASS_DEVICE, tile);
    }
    return sizeof info + info.num_regions * sizeof info.regions[0];
}

void answer_query(drm_i915_query_item& item, int tiles)
{
    std::vector<uint64_t> storage(256);
    void* answer = storage.data();
    size_t size = 0;
    switch (item.query_id) {
    case DRM_I915_QUERY_TOPOLOGY_INFO:
        size = describe_topology(as<drm_i915_query_topology_info>(answer));
        break;
    case DRM_I915_QUERY_ENGINE_INFO:
        size = describe_engines(as<drm_i915_query_engine_info>(answer));
        break;
    case DRM_I915_QUERY_MEMORY_REGIONS:
        size = describe_regions(as<drm_i915_query_memory_regions>(answer), tiles);
        break;
    default:
        item.length = -EINVAL;
        return;
    }
    if (item.length != 0) {
        std::memcpy(reinterpret_cast<void*>(item.data_ptr), answer, size);
    }
    item.length = int(size);
}

int execute(card_memory& memory, const drm_i915_gem_execbuffer2& submission)
{
    auto objects =
        user_array<drm_i915_gem_exec_object2>(submission.buffers_ptr, submission.buffer_count);
    for (const drm_i915_gem_exec_object2& object : objects) {
        if (!memory.bind(object.handle, object.offset)) {
            return ENOENT;
        }
    }
    return run_batch(memory, objects.back().offset + submission.batch_start_offset) ? 0 : EIO;
}

uint64_t timestamp_now()
{
    using ticks = std::chrono::duration<double, std::ratio<1, timestamp_hz>>;
    return uint64_t(ticks(std::chrono::steady_clock::now().time_since_epoch()).count());
}

} // namespace

int card::ioctl(uint32_t request, void* argument)
{
    std::lock_guard lock(mutex_);
    uint32_t number = _IOC_NR(request);
    return number < DRM_COMMAND_BASE ? drm_ioctl(request, argument)
                                     : i915_ioctl(number - DRM_COMMAND_BASE, argument);
}

int card::file_at(off_t offset)
{
    std::lock_guard lock(mutex_);
    return memory_.file(offset >> mmap_offset_shift);
}

int card::drm_ioctl(uint32_t request, void* argument)
{
    switch (request) {
    case DRM_IOCTL_VERSION: {
        auto& version = as<drm_version>(argument);
        std::strncpy(version.name, "i915", version.name_len);
        return 0;
    }
    case DRM_IOCTL_GEM_CLOSE:
        return valid_if(memory_.close(as<drm_gem_close>(argument).handle));
    case DRM_IOCTL_PRIME_HANDLE_TO_FD: {
        auto& prime = as<drm_prime_handle>(argument);
        prime.fd = fcntl(memory_.file(prime.handle), F_DUPFD_CLOEXEC, 0);
        return prime.fd < 0 ? errno : 0;
    }
    case DRM_IOCTL_PRIME_FD_TO_HANDLE: {
        auto& prime = as<drm_prime_handle>(argument);
        prime.handle = memory_.import(prime.fd);
        return valid_if(prime.handle != 0);
    }
    default:
        return EINVAL;
    }
}

int card::i915_ioctl(uint32_t number, void* argument)
{
    switch (number) {
    case DRM_I915_GEM_EXECBUFFER2:
        return execute(memory_, as<drm_i915_gem_execbuffer2>(argument));
    case DRM_I915_GETPARAM:
        return get_parameter(as<drm_i915_getparam>(argument));
    case DRM_I915_GEM_CONTEXT_GETPARAM:
        return get_context_parameter(as<drm_i915_gem_context_param>(argument));
    case DRM_I915_QUERY: {
        auto& query = as<drm_i915_query>(argument);
        for (auto& item : user_array<drm_i915_query_item>(query.items_ptr, query.num_items)) {
            answer_query(item, tiles_);
        }
        return 0;
    }
    case DRM_I915_GEM_CONTEXT_CREATE:
        as<drm_i915_gem_context_create>(argument).ctx_id = next_id_++;
        return 0;
    case DRM_I915_GEM_VM_CREATE:
        as<drm_i915_gem_vm_control>(argument).vm_id = next_id_++;
        return 0;
    case DRM_I915_GEM_CREATE:
    case DRM_I915_GEM_CREATE_EXT: { // begins with the same fields
        auto& create = as<drm_i915_gem_create>(argument);
        create.handle = memory_.create(create.size);
        return valid_if(create.handle != 0);
    }
    case DRM_I915_GEM_USERPTR: {
        auto& user = as<drm_i915_gem_userptr>(argument);
        user.handle = memory_.wrap(reinterpret_cast<void*>(user.user_ptr), user.user_size);
        return valid_if(user.handle != 0);
    }
    case DRM_I915_GEM_MMAP_GTT: { // shares its number with MMAP_OFFSET
        auto& map = as<drm_i915_gem_mmap_gtt>(argument);
        map.offset = uint64_t{map.handle} << mmap_offset_shift;
        return 0;
    }
    case DRM_I915_REG_READ:
        as<drm_i915_reg_read>(argument).val = timestamp_now();
        return 0;
    case DRM_I915_GEM_CONTEXT_SETPARAM:
    case DRM_I915_GEM_CONTEXT_DESTROY:
    case DRM_I915_GEM_VM_DESTROY:
    case DRM_I915_GEM_WAIT:
    case DRM_I915_GEM_SET_DOMAIN:
    case DRM_I915_GEM_GET_TILING:
    case DRM_I915_GET_RESET_STATS:
        return 0;
    default:
        return EINVAL;
    }
}

} // namespace i915_stub
