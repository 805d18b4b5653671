// The i915 kernel driver, with Arc A770 cards. A batch runs inside the call that submits it.
#include "test/stub/card.h"
#include "test/stub/engine.h"

#include <libdrm/i915_drm.h>

#include <cstring>

gpu_stub::counters gpu_stub_counters{0, 0, false};

namespace gpu_stub
{
namespace
{

constexpr int arc_a770_id = 0x56a0;
constexpr int arc_a770_revision = 8;
constexpr unsigned address_bits = 48;
constexpr uint64_t address_space_size = uint64_t{1} << address_bits;
constexpr uint64_t region_size = uint64_t{16} << 30;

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

class i915_card final : public card
{
public:
    explicit i915_card(int index) : card("i915", index) {}

private:
    int driver_ioctl(uint32_t number, void* argument) override;
    void on_close(const buffer& closing) override;
    int execute(const drm_i915_gem_execbuffer2& submission);

    const int tiles_ = read_setting("I915_STUB_TILES", 1, 4, 1);
    address_space addresses_{address_bits};
    std::unordered_map<const buffer*, uint64_t> last_address_;
    engine engine_{addresses_, generation::alchemist};
    uint32_t next_id_ = 1;
};

void i915_card::on_close(const buffer& closing)
{
    const auto last = last_address_.extract(&closing);
    const binding* bound = last ? addresses_.find(last.mapped()) : nullptr;
    if (bound != nullptr && bound->pages.get() == &closing) {
        addresses_.unbind(last.mapped(), closing.size);
    }
}

int i915_card::execute(const drm_i915_gem_execbuffer2& submission)
{
    auto objects =
        user_array<drm_i915_gem_exec_object2>(submission.buffers_ptr, submission.buffer_count);
    for (const drm_i915_gem_exec_object2& object : objects) {
        std::shared_ptr<buffer> pages = handles_.find(object.handle);
        if (!pages) {
            return ENOENT;
        }
        const binding* bound = addresses_.find(object.offset);
        if (bound == nullptr || bound->pages != pages || bound->size != pages->size) {
            on_close(*pages);
            last_address_[pages.get()] = object.offset;
            addresses_.bind({.start = object.offset, .size = pages->size, .pages = pages});
        }
    }
    engine_.start(objects.back().offset + submission.batch_start_offset);
    return engine_.run() == engine::outcome::ended ? 0 : EIO;
}

int i915_card::driver_ioctl(uint32_t number, void* argument)
{
    switch (number) {
    case DRM_I915_GEM_EXECBUFFER2:
        return execute(as<drm_i915_gem_execbuffer2>(argument));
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
        create.handle = create_buffer(create.size);
        return valid_if(create.handle != 0);
    }
    case DRM_I915_GEM_USERPTR: {
        auto& user = as<drm_i915_gem_userptr>(argument);
        user.handle = handles_.add(
            std::make_shared<buffer>(reinterpret_cast<void*>(user.user_ptr), user.user_size));
        return valid_if(user.handle != 0);
    }
    case DRM_I915_GEM_MMAP_GTT: { // shares its number with MMAP_OFFSET
        auto& map = as<drm_i915_gem_mmap_gtt>(argument);
        map.offset = mmap_offset_of(map.handle);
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

} // namespace

int card_count()
{
    return read_setting("I915_STUB_CARDS", 1, max_cards, 1);
}

card* make_card(int index)
{
    return new i915_card(index);
}

} // namespace gpu_stub
