#include "base/kernel/spirv.h"

// NOLINTBEGIN(bugprone-macro-parentheses): the argument is a name
#define EMBED(name)                                                                                \
    asm(".pushsection .rodata\n.balign 4\n"                                                        \
        "ucxze_" #name "_start: .incbin \"" UCXZE_SPIRV_FOLDER "/" #name ".spv\"\n"                \
        "ucxze_" #name "_end:\n.popsection");                                                      \
    extern "C" [[gnu::visibility("hidden")]] const uint8_t ucxze_##name##_start[];                 \
    extern "C" [[gnu::visibility("hidden")]] const uint8_t ucxze_##name##_end[];
// NOLINTEND(bugprone-macro-parentheses)

EMBED(copies)
EMBED(reductions)
EMBED(fp64_reductions)

namespace ucxze
{

const char* name_of(module_kind kind)
{
    constexpr const char* names[] = {"copies", "reductions", "fp64 reductions"};
    return names[static_cast<size_t>(kind)];
}

std::span<const uint8_t> spirv_of(module_kind kind)
{
    const std::span<const uint8_t> modules[] = {
        {ucxze_copies_start, ucxze_copies_end},
        {ucxze_reductions_start, ucxze_reductions_end},
        {ucxze_fp64_reductions_start, ucxze_fp64_reductions_end}};
    return modules[static_cast<size_t>(kind)];
}

} // namespace ucxze
