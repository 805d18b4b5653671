#include "test/stub/xe_queries.h"

#include "test/stub/card.h"

#include <chrono>
#include <cstring>

namespace gpu_stub
{
namespace
{

constexpr uint64_t gib = uint64_t{1} << 30;

// Each describe_ function fills a zeroed answer and returns its size.

size_t describe_config(const xe_model& model, drm_xe_query_config& config)
{
    constexpr uint64_t arc_b580_id = 0xe20b;
    constexpr uint64_t max_1550_revision_and_id = 0x2f'0bd5;
    config.info[DRM_XE_QUERY_CONFIG_REV_AND_DEVICE_ID] =
        model.is_max() ? max_1550_revision_and_id : arc_b580_id;
    config.info[DRM_XE_QUERY_CONFIG_FLAGS] =
        DRM_XE_QUERY_CONFIG_FLAG_HAS_VRAM | DRM_XE_QUERY_CONFIG_FLAG_HAS_LOW_LATENCY;
    config.info[DRM_XE_QUERY_CONFIG_MIN_ALIGNMENT] = page_size;
    config.info[DRM_XE_QUERY_CONFIG_VA_BITS] = model.address_bits();
    config.info[DRM_XE_QUERY_CONFIG_MAX_EXEC_QUEUE_PRIORITY] = 1;
    config.num_params = DRM_XE_QUERY_CONFIG_MAX_EXEC_QUEUE_PRIORITY + 1;
    return sizeof config + config.num_params * sizeof config.info[0];
}

size_t describe_engines(const xe_model& model, drm_xe_query_engines& list)
{
    const auto add = [&list](uint16_t engine_class, uint16_t count, uint16_t tile) {
        for (uint16_t instance = 0; instance < count; ++instance) {
            list.engines[list.num_engines++].instance = {engine_class, instance, tile, 0};
        }
    };
    for (int tile = 0; tile < model.tiles; ++tile) {
        add(DRM_XE_ENGINE_CLASS_RENDER, model.is_max() ? 0 : 1, tile);
        add(DRM_XE_ENGINE_CLASS_COPY, model.is_max() ? 9 : 1, tile);
        add(DRM_XE_ENGINE_CLASS_COMPUTE, 1, tile);
    }
    return sizeof list + list.num_engines * sizeof list.engines[0];
}

size_t describe_regions(const xe_model& model, drm_xe_query_mem_regions& list)
{
    for (int instance = 0; instance <= model.tiles; ++instance) {
        drm_xe_mem_region& region = list.mem_regions[list.num_mem_regions++];
        const bool is_system = instance == 0;
        region.mem_class =
            is_system ? DRM_XE_MEM_REGION_CLASS_SYSMEM : DRM_XE_MEM_REGION_CLASS_VRAM;
        region.instance = instance;
        region.min_page_size = page_size;
        region.total_size = (is_system ? 32 : 12) * gib;
        region.cpu_visible_size = is_system ? 0 : region.total_size;
    }
    return sizeof list + list.num_mem_regions * sizeof list.mem_regions[0];
}

size_t describe_tiles(const xe_model& model, drm_xe_query_gt_list& list)
{
    for (int tile = 0; tile < model.tiles; ++tile) {
        drm_xe_gt& added = list.gt_list[list.num_gt++];
        added.tile_id = added.gt_id = tile;
        added.reference_clock = timestamp_hz;
        added.near_mem_regions = 2 << tile;
        added.far_mem_regions = 1;
        // Ponte Vecchio has no register that states its version.
        added.ip_ver_major = model.is_max() ? 0 : 20;
        added.ip_ver_minor = model.is_max() ? 0 : 1;
    }
    return sizeof list + list.num_gt * sizeof list.gt_list[0];
}

size_t describe_hardware(void* answer)
{
    struct entry {
        uint32_t key;
        uint32_t length;
        uint32_t value;
    };
    constexpr entry table[] = {
        {1, 1, 5},    // slices
        {10, 1, 12},  // memory channels
        {11, 1, 4},   // memory type: GDDR6
        {15, 1, 8},   // threads in a vector engine
        {23, 1, 1},   // render engines
        {24, 1, 1},   // compute engines
        {62, 1, 32},  // context save area, in MiB
        {64, 1, 512}, // L3 bank, in KiB
        {70, 1, 20},  // cores
        {71, 1, 8},   // vector engines in a core
        {73, 1, 128}, // local memory of a core, in KiB
    };
    std::memcpy(answer, table, sizeof table);
    return sizeof table;
}

size_t describe_topology(const xe_model& model, void* answer)
{
    struct mask {
        uint16_t tile;
        uint16_t type;
        uint32_t length;
        uint32_t bits;
    };
    auto* next = static_cast<mask*>(answer);
    for (int tile = 0; tile < model.tiles; ++tile) {
        const auto add = [&](uint16_t type, int count) {
            *next++ = {uint16_t(tile), type, sizeof(uint32_t), (1U << count) - 1};
        };
        add(DRM_XE_TOPO_DSS_GEOMETRY, 20);
        add(DRM_XE_TOPO_DSS_COMPUTE, 20);
        add(DRM_XE_TOPO_L3_BANK, 24);
        add(DRM_XE_TOPO_SIMD16_EU_PER_DSS, 8);
    }
    return (next - static_cast<mask*>(answer)) * sizeof(mask);
}

size_t describe_clock(drm_xe_query_engine_cycles& cycles)
{
    cycles.width = 64;
    cycles.engine_cycles = timestamp_now();
    cycles.cpu_timestamp = std::chrono::steady_clock::now().time_since_epoch().count();
    return sizeof cycles;
}

/// Zero for a query that is not known.
size_t describe(const xe_model& model, uint32_t query, void* answer)
{
    switch (query) {
    case DRM_XE_DEVICE_QUERY_CONFIG:
        return describe_config(model, as<drm_xe_query_config>(answer));
    case DRM_XE_DEVICE_QUERY_ENGINES:
        return describe_engines(model, as<drm_xe_query_engines>(answer));
    case DRM_XE_DEVICE_QUERY_MEM_REGIONS:
        return describe_regions(model, as<drm_xe_query_mem_regions>(answer));
    case DRM_XE_DEVICE_QUERY_GT_LIST:
        return describe_tiles(model, as<drm_xe_query_gt_list>(answer));
    case DRM_XE_DEVICE_QUERY_HWCONFIG:
        return describe_hardware(answer);
    case DRM_XE_DEVICE_QUERY_GT_TOPOLOGY:
        return describe_topology(model, answer);
    case DRM_XE_DEVICE_QUERY_ENGINE_CYCLES:
        return describe_clock(as<drm_xe_query_engine_cycles>(answer));
    default:
        return 0;
    }
}

} // namespace

int answer_query(const xe_model& model, drm_xe_device_query& query)
{
    std::vector<uint64_t> answer(512);
    const size_t size = describe(model, query.query, answer.data());
    if (size == 0 || (query.size != 0 && query.size != size)) {
        return EINVAL;
    }
    if (query.size != 0) {
        std::memcpy(reinterpret_cast<void*>(query.data), answer.data(), size);
    }
    query.size = size;
    return 0;
}

} // namespace gpu_stub
