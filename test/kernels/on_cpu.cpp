#include "test/kernels/on_cpu.h"

#include "base/kernel/opencl/interface.h"

#include <sys/types.h>

#include <algorithm>
#include <cstring>
#include <utility>

namespace ucxze::kernels
{
namespace
{

using kernels_on_cpu::memory;

struct work_item {
    memory& reachable;
    uint32_t group_size;
    uint32_t group = 0;
    uint32_t index = 0;
    /// The last few that were read, and written.
    memory::window windows[2][2] = {};
};

thread_local work_item* current;

template <typename Type>
[[gnu::always_inline]] inline const memory::window& window_of(uint64_t address, bool is_written)
{
    if (address % alignof(Type) != 0) {
        current->reachable.refuse_misaligned(address);
    }
    auto& [latest, before] = current->windows[is_written ? 1 : 0];
    if (address - latest.start >= latest.size) [[unlikely]] {
        std::swap(latest, before);
        if (address - latest.start >= latest.size) {
            latest = current->reachable.window_at(address, is_written);
        }
    }
    return latest;
}

template <size_t Size>
void copy_masked(void* to, const void* from, std::byte mask)
{
    std::byte bytes[Size];
    std::memcpy(bytes, from, Size);
    for (std::byte& each : bytes) {
        each ^= mask;
    }
    std::memcpy(to, bytes, Size);
}

template <typename Type>
[[gnu::always_inline]] inline Type load(const void* pointer)
{
    const auto address = reinterpret_cast<uint64_t>(pointer);
    Type value;
    if (const memory::window& in = window_of<Type>(address, false); in.bytes != nullptr) {
        copy_masked<sizeof(value)>(&value, in.bytes + (address - in.start), in.mask);
    } else {
        current->reachable.read(address, std::as_writable_bytes(std::span(&value, 1)));
    }
    return value;
}

template <typename Type>
[[gnu::always_inline]] inline void store(void* pointer, Type value)
{
    const auto address = reinterpret_cast<uint64_t>(pointer);
    if (const memory::window& in = window_of<Type>(address, true); in.bytes != nullptr) {
        copy_masked<sizeof(value)>(in.bytes + (address - in.start), &value, in.mask);
    } else {
        current->reachable.write(address, std::as_bytes(std::span(&value, 1)));
    }
}

// OpenCL C's words.
using uchar = unsigned char;
struct alignas(16) uint4 {
    uint words[4];
};
size_t get_group_id(uint /*dimension*/)
{
    return current->group;
}
size_t get_local_id(uint /*dimension*/)
{
    return current->index;
}
size_t get_local_size(uint /*dimension*/)
{
    return current->group_size;
}
#define kernel
#define global
#define LOAD(type, address) load<type>(address)
#define STORE(type, address, value) store<type>(address, value)

// NOLINTBEGIN
#include "base/kernel/opencl/copies.cl"
#include "base/kernel/opencl/fp64_reductions.cl"
#include "base/kernel/opencl/reductions.cl"
// NOLINTEND

template <auto Kernel>
struct described;

template <typename... Arguments, void (*Kernel)(Arguments...)>
struct described<Kernel> {
    static void run_item(const uint64_t* arguments)
    {
        [arguments]<size_t... Index>(std::index_sequence<Index...>)
        {
            Kernel(reinterpret_cast<Arguments>(arguments[Index])...);
        }
        (std::index_sequence_for<Arguments...>());
    }

    static constexpr kernels_on_cpu::kernel_facts as(std::string_view name)
    {
        return {name, (size_t{std::is_pointer_v<Arguments>} + ...), sizeof...(Arguments), run_item};
    }
};

#define NAMED(name) described<name>::as(#name)
constexpr kernels_on_cpu::kernel_facts all[] = {NAMED(copy_list),
                                                NAMED(reduce_int8),
                                                NAMED(reduce_int16),
                                                NAMED(reduce_int32),
                                                NAMED(reduce_int64),
                                                NAMED(reduce_float),
                                                NAMED(reduce_complex_float),
                                                NAMED(reduce_short_int),
                                                NAMED(reduce_int_int),
                                                NAMED(reduce_long_int),
                                                NAMED(reduce_float_int),
                                                NAMED(reduce_float_float),
                                                NAMED(reduce_double),
                                                NAMED(reduce_complex_double),
                                                NAMED(reduce_double_int),
                                                NAMED(reduce_double_double)};

} // namespace
} // namespace ucxze::kernels

namespace kernels_on_cpu
{

const kernel_facts* find(std::string_view name)
{
    const auto* const found = std::ranges::find(ucxze::kernels::all, name, &kernel_facts::name);
    return found != std::end(ucxze::kernels::all) ? found : nullptr;
}

void run(const kernel_facts& chosen, std::span<const uint64_t> arguments, uint32_t groups,
         uint32_t group_size, memory& reachable)
{
    ucxze::kernels::work_item item{reachable, group_size};
    ucxze::kernels::current = &item;
    for (item.group = groups; item.group-- > 0;) {
        for (item.index = 0; item.index < group_size; ++item.index) {
            chosen.run_item(arguments.data());
        }
    }
    ucxze::kernels::current = nullptr;
}

} // namespace kernels_on_cpu
