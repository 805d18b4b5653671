#include "kernels.h"

#include "tables.h"

#include <algorithm>

namespace zesim
{
namespace
{

constexpr uint32_t largest_group = 512;

bool has_fp64()
{
    return !config().machine.integrated;
}

std::vector<std::string> read_kernel_names(std::span<const uint32_t> words)
{
    constexpr uint32_t magic = 0x07230203, header_words = 5;
    constexpr uint32_t entry_point = 15, capability = 17, float64 = 10;
    const auto expect = [](bool holds) { require(holds, ZE_RESULT_ERROR_MODULE_BUILD_FAILURE); };
    expect(words.size() > header_words && words[0] == magic);
    std::vector<std::string> names;
    for (words = words.subspan(header_words); !words.empty();) {
        const uint32_t opcode = words[0] & 0xffff, length = words[0] >> 16;
        expect(length > 0 && length <= words.size());
        expect(opcode != capability || words[1] != float64 || has_fp64());
        if (opcode == entry_point) {
            names.emplace_back(reinterpret_cast<const char*>(&words[3]));
        }
        words = words.subspan(length);
    }
    return names;
}

void create_module(ze_context_handle_t owner, ze_device_handle_t where,
                   const ze_module_desc_t* description, ze_module_handle_t* handle,
                   ze_module_build_log_handle_t* /*log*/)
{
    given(handle);
    require(given(description).format == ZE_MODULE_FORMAT_IL_SPIRV,
            ZE_RESULT_ERROR_INVALID_NATIVE_BINARY);
    require(mode().kernels != kernel_support::no_compiler, ZE_RESULT_ERROR_DEPENDENCY_UNAVAILABLE);
    auto made = std::make_unique<module>(owner, device::of(where));
    made->kernel_names =
        read_kernel_names({reinterpret_cast<const uint32_t*>(&given(description->pInputModule)),
                           description->inputSize / sizeof(uint32_t)});
    *handle = made.release()->handle();
}

void destroy_module(ze_module_handle_t handle)
{
    const module& doomed = module::of(handle);
    enforce_unused(doomed.kernels, "the module still has kernels");
    delete &doomed;
}

void create_kernel(ze_module_handle_t from, const ze_kernel_desc_t* description,
                   ze_kernel_handle_t* handle)
{
    given(handle);
    module& owner = module::of(from);
    const std::string name = &given(given(description).pKernelName);
    require(std::ranges::count(owner.kernel_names, name) != 0, ZE_RESULT_ERROR_INVALID_KERNEL_NAME);
    const kernels_on_cpu::kernel_facts* facts = kernels_on_cpu::find(name);
    require(facts != nullptr, ZE_RESULT_ERROR_UNSUPPORTED_FEATURE);
    *handle = (new kernel(owner, *facts))->handle();
}

void destroy_kernel(ze_kernel_handle_t handle)
{
    const kernel& doomed = kernel::of(handle);
    enforce_unused(doomed.users, "the kernel has unfinished launches");
    delete &doomed;
}

void set_group_size(ze_kernel_handle_t handle, uint32_t x, uint32_t y, uint32_t z)
{
    require(x > 0 && x <= largest_group && y == 1 && z == 1,
            ZE_RESULT_ERROR_INVALID_GROUP_SIZE_DIMENSION);
    kernel::of(handle).next.group_size = x;
}

void set_argument(ze_kernel_handle_t handle, uint32_t index, size_t size, const void* value)
{
    kernel& changed = kernel::of(handle);
    require(index < changed.is_set.size(), ZE_RESULT_ERROR_INVALID_KERNEL_ARGUMENT_INDEX);
    require(size == sizeof(uint64_t), ZE_RESULT_ERROR_INVALID_KERNEL_ARGUMENT_SIZE);
    changed.next.arguments[index] = value != nullptr ? *static_cast<const uint64_t*>(value) : 0;
    changed.is_set[index] = true;
}

} // namespace

kernel::kernel(module& owner, const kernels_on_cpu::kernel_facts& facts)
    : owner(owner), next{&facts, std::vector<uint64_t>(facts.arguments), 0, 0, &users},
      is_set(facts.arguments)
{
    ++owner.kernels;
}

std::shared_ptr<const launch> kernel::prepare(const ze_group_count_t& groups)
{
    enforce(next.group_size != 0 && std::ranges::count(is_set, false) == 0,
            "the kernel lacks its group size or an argument");
    require(groups.groupCountY == 1 && groups.groupCountZ == 1,
            ZE_RESULT_ERROR_UNSUPPORTED_FEATURE);
    next.groups = groups.groupCountX;
    return std::make_shared<launch>(next);
}

void get_module_properties(ze_device_handle_t handle, ze_device_module_properties_t* properties)
{
    device::of(handle);
    given(properties).spirvVersionSupported = ZE_MAKE_VERSION(1, 2);
    properties->flags = has_fp64() ? ZE_DEVICE_MODULE_FLAG_FP64 : 0;
}

void fill(ze_module_dditable_t& table, ze_api_version_t)
{
    table.pfnCreate = entry<create_module>("zeModuleCreate");
    table.pfnDestroy = entry<destroy_module>("zeModuleDestroy");
}

void fill(ze_kernel_dditable_t& table, ze_api_version_t)
{
    table.pfnCreate = entry<create_kernel>("zeKernelCreate");
    table.pfnDestroy = entry<destroy_kernel>("zeKernelDestroy");
    table.pfnSetGroupSize = entry<set_group_size>("zeKernelSetGroupSize");
    table.pfnSetArgumentValue = entry<set_argument>("zeKernelSetArgumentValue");
}

} // namespace zesim
