#include "base/kernel/kernel_probes.h"

#include "base/kernel/copy_list.h"
#include "base/kernel/reduction.h"
#include "base/util/random.h"

#include <cstring>
#include <limits>

namespace ucxze
{
namespace
{

// What a launch uses, which has to stay if it hangs.
struct launch_parts : resource {
    launch_parts(const probe_resources& shared, const device& gpu)
        : table(shared.pools.pool_for(memory_kind::pinned, gpu).acquire(copy_list::table_size)),
          host(shared.pools.pool_for(memory_kind::pinned, gpu).acquire(probe_copy::bytes)),
          memory(allocate_for_export(gpu, probe_copy::bytes))
    {
    }

    const block table;
    const block host;
    const memory_owner memory;
    kernel_owner kernel;
};

// From the host to the device, within the device and back, in each way that the kernel has.
bool copies_are_right(probe_copy& test, launch_parts& parts, const device& gpu)
{
    struct shape {
        size_t to_offset, from_offset, width, rows;
        uint32_t pitch;
    };
    constexpr shape shapes[] = {{0, 0, 4112, 1, 0},     {4120, 16, 1000, 1, 0},
                                {5123, 7, 3001, 1, 0},  {8192, 0, 16, 40, 32},
                                {10240, 8, 8, 300, 16}, {15104, 4, 4, 50, 12},
                                {16001, 3, 5, 30, 7}};
    constexpr size_t half = probe_copy::bytes / 2;
    const uint64_t seed = random_word();
    std::byte* const host = parts.host.get();
    std::byte* const memory = parts.memory.get();
    std::vector<std::byte> on_host = probe_copy::pattern(seed);
    std::vector<std::byte> on_device = probe_copy::pattern(~seed);
    std::ranges::copy(on_host, host);
    test.write_pattern(gpu, memory, ~seed);

    struct end {
        std::byte* allocation;
        std::vector<std::byte>& expected;
        size_t start;
    };
    const std::pair<end, end> steps[] = {{{memory, on_device, 0}, {host, on_host, 0}},
                                         {{memory, on_device, half}, {memory, on_device, 0}},
                                         {{host, on_host, half}, {memory, on_device, half}}};
    for (const auto& [to, from] : steps) {
        copy_list list;
        list.begin(parts.table.get());
        for (const shape& each : shapes) {
            const size_t to_start = to.start + each.to_offset;
            const size_t from_start = from.start + each.from_offset;
            list.add({to.allocation + to_start, from.allocation + from_start, to.allocation,
                      from.allocation, each.width, each.rows, each.pitch, each.pitch});
            for (size_t row = 0; row < each.rows; ++row) {
                std::memcpy(&to.expected[to_start + row * each.pitch],
                            &from.expected[from_start + row * each.pitch], each.width);
            }
        }
        test.launch(gpu, list.launch(parts.kernel.get()));
    }
    const bool has_come_back = std::equal(on_host.begin(), on_host.end(), host);
    test.copy(gpu, host, memory);
    return has_come_back && std::equal(on_device.begin(), on_device.end(), host);
}

// Sums multiples of a unit, which for a float is so small that a device may take it for zero. For
// a pair with an index, the sum's place is taken by the largest value.
template <element_type Type, typename Value, typename Index = void>
bool reduction_is_right(probe_copy& test, launch_parts& parts, const device& gpu)
{
    constexpr size_t count = kernels::group_share + 3;
    constexpr size_t pitch = probe_copy::bytes / 3 / 16 * 16;
    constexpr bool has_index = !std::is_void_v<Index>;
    const size_t extent = facts_of(Type).extent;
    const auto fill = [extent](std::byte* array, unsigned factor) {
        const Value unit = std::is_integral_v<Value> ? 1 : std::numeric_limits<Value>::denorm_min();
        for (size_t at = 0; at < count * extent; at += has_index ? extent : sizeof(Value)) {
            const auto value =
                static_cast<Value>(unit * static_cast<Value>((at % 37 + 1) * factor));
            std::memcpy(array + at, &value, sizeof(value));
            if constexpr (has_index) {
                const auto index = static_cast<Index>(factor);
                std::memcpy(array + at + extent / 2, &index, sizeof(index));
            }
        }
    };
    std::byte* const host = parts.host.get();
    std::byte* const memory = parts.memory.get();
    std::memset(host, 0, probe_copy::bytes);
    fill(host, 1);
    fill(host + pitch, 2);
    std::vector<std::byte> expected(host, host + probe_copy::bytes);
    fill(&expected[2 * pitch], has_index ? 2 : 3);

    test.copy(gpu, memory, host);
    const reduction_arguments arguments({Type, has_index ? kernels::op_max : kernels::op_sum, count,
                                         memory + 2 * pitch, memory, memory, pitch, 2, 0});
    test.launch(gpu, arguments.launch(parts.kernel.get()));
    test.copy(gpu, host, memory);
    return std::equal(expected.begin(), expected.end(), host);
}

struct reduction_probe {
    element_type type;
    bool (*is_right)(probe_copy&, launch_parts&, const device&);
};

template <element_type Type, typename Value, typename Index = void>
constexpr reduction_probe probe_of{Type, reduction_is_right<Type, Value, Index>};

constexpr reduction_probe reduction_probes[] = {
    probe_of<element_type::int8, uint8_t>,
    probe_of<element_type::int16, uint16_t>,
    probe_of<element_type::int32, uint32_t>,
    probe_of<element_type::int64, uint64_t>,
    probe_of<element_type::float32, float>,
    probe_of<element_type::complex32, float>,
    probe_of<element_type::short_int, short, int>,
    probe_of<element_type::int_int, int, int>,
    probe_of<element_type::long_int, long, int>,
    probe_of<element_type::float_int, float, int>,
    probe_of<element_type::float_float, float, float>,
    probe_of<element_type::float64, double>,
    probe_of<element_type::complex64, double>,
    probe_of<element_type::double_int, double, int>,
    probe_of<element_type::double_double, double, double>};
static_assert(std::size(reduction_probes) == element_type_count);

} // namespace

kernel_owner make_kernel(ze_module_handle_t module, const char* name)
{
    const ze_kernel_desc_t description{ZE_STRUCTURE_TYPE_KERNEL_DESC, nullptr, 0, name};
    ze_kernel_handle_t handle = nullptr;
    ZE_CHECK(zeKernelCreate, module, &description, &handle);
    kernel_owner made(handle);
    ZE_CHECK(zeKernelSetGroupSize, handle, kernel_group_size, 1, 1);
    return made;
}

std::string probe_kernels(const probe_resources& shared, const device& gpu, module_kind kind,
                          ze_module_handle_t module)
{
    probe_copy test(shared);
    launch_parts& parts = *test.keep(std::make_shared<launch_parts>(shared, gpu));
    const auto fault_in = [&](const char* name, auto is_right) {
        parts.kernel = make_kernel(module, name);
        return is_right(test, parts, gpu) ? "" : format("a test of %s delivered wrong data", name);
    };
    if (kind == module_kind::copies) {
        return fault_in(copy_list::kernel_name, copies_are_right);
    }
    std::string fault;
    for (const auto& [type, is_right] : reduction_probes) {
        if (fault.empty() && facts_of(type).module == kind) {
            fault = fault_in(facts_of(type).kernel_name, is_right);
        }
    }
    return fault;
}

} // namespace ucxze
