// The kernels as they are shipped. opencl/ has their source.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace ucxze
{

enum class module_kind : uint8_t { copies, reductions, fp64_reductions };
constexpr size_t module_kind_count = 3;
const char* name_of(module_kind kind);

std::span<const uint8_t> spirv_of(module_kind kind);

// Without it, Intel's compiler may reach a buffer through 32-bit offsets.
constexpr const char* module_build_flags = "-ze-opt-greater-than-4GB-buffer-required";
constexpr uint32_t kernel_group_size = 256;

} // namespace ucxze
