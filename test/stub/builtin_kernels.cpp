// The driver's library embeds its kernels as ELF files, and its compiler makes more. The one whose
// code best matches a launch's gives the name, and its .ze_info section says where each argument
// lies.
#include "test/stub/builtin_kernels.h"

#include "test/stub/own_kernels.h"

#include <elf.h>
#include <link.h>

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <mutex>
#include <set>
#include <sstream>
#include <string>
#include <string_view>

namespace gpu_stub
{
namespace
{

constexpr size_t most_arguments = 17;
/// A launch may start past it.
constexpr size_t longest_prologue = 256;

struct argument_place {
    unsigned offset = 0;
    unsigned size = 0;
};

struct kernel {
    std::string name;
    std::array<argument_place, most_arguments> arguments{};
};

struct embedded_kernel {
    std::string_view name;
    std::string_view code;
    std::string_view ze_info;
};

template <typename type>
type read_unaligned(const char* bytes)
{
    type value;
    std::memcpy(&value, bytes, sizeof value);
    return value;
}

void add_kernels_of(const char* file, std::vector<embedded_kernel>& kernels)
{
    constexpr Elf64_Half intel_gpu = 205;
    constexpr std::string_view code_prefix = ".text.";
    const auto header = read_unaligned<Elf64_Ehdr>(file);
    if (header.e_machine != intel_gpu) {
        return;
    }
    const auto section = [&](size_t index) {
        return read_unaligned<Elf64_Shdr>(file + header.e_shoff + index * sizeof(Elf64_Shdr));
    };
    const size_t first = kernels.size();
    std::string_view ze_info;
    for (size_t index = 0; index < header.e_shnum; ++index) {
        const std::string_view name =
            file + section(header.e_shstrndx).sh_offset + section(index).sh_name;
        const std::string_view content(file + section(index).sh_offset, section(index).sh_size);
        if (name == ".ze_info") {
            ze_info = content;
        } else if (name.starts_with(code_prefix)) {
            kernels.push_back({name.substr(code_prefix.size()), content, {}});
        }
    }
    for (embedded_kernel& added : std::span(kernels).subspan(first)) {
        added.ze_info = ze_info;
    }
}

std::vector<embedded_kernel> list_embedded_kernels()
{
    std::vector<embedded_kernel> kernels;
    const auto search = [](dl_phdr_info* library, size_t, void* found) {
        constexpr std::string_view magic = "\177ELF\2\1\1";
        if (std::strstr(library->dlpi_name, "libze_intel_gpu") == nullptr) {
            return 0;
        }
        for (const auto& segment : std::span(library->dlpi_phdr, library->dlpi_phnum)) {
            if (segment.p_type != PT_LOAD || (segment.p_flags & PF_X) != 0) {
                continue;
            }
            const std::string_view data(
                reinterpret_cast<const char*>(library->dlpi_addr + segment.p_vaddr),
                segment.p_filesz);
            for (size_t at = data.find(magic); at != data.npos; at = data.find(magic, at + 1)) {
                add_kernels_of(&data[at], *static_cast<std::vector<embedded_kernel>*>(found));
            }
        }
        return 1;
    };
    dl_iterate_phdr(search, &kernels);
    return kernels;
}

/// The share of the kernel's bytes that `launched` has too; zero if it is another kernel.
double likeness(std::string_view code, std::string_view launched)
{
    // Relocations change a few bytes.
    constexpr size_t prologue_step = 64;
    constexpr size_t shortest_body = 128;
    constexpr size_t most_relocated = 32;
    double best = 0;
    for (size_t skip = 0; skip <= longest_prologue && skip + shortest_body < code.size();
         skip += prologue_step) {
        const std::string_view body = code.substr(skip);
        size_t different = body.size() <= launched.size() ? 0 : SIZE_MAX;
        for (size_t i = 0; i < body.size() && different <= most_relocated; ++i) {
            different += body[i] != launched[i] ? 1 : 0;
        }
        if (different <= most_relocated) {
            best = std::max(best, 1 - double(different) / double(body.size()));
        }
    }
    return best;
}

/// The section is YAML, in which an argument's offset and size precede its index.
kernel describe(const embedded_kernel& embedded)
{
    kernel described{std::string(embedded.name)};
    std::istringstream lines{std::string(embedded.ze_info)};
    bool is_ours = false;
    argument_place place;
    for (std::string line; std::getline(lines, line) && line != "kernels_misc_info:";) {
        if (line.starts_with("  - name:")) {
            is_ours = line.ends_with(" " + described.name);
        } else if (line.find("- ") != line.npos) {
            place = {};
        }
        std::sscanf(line.c_str(), " offset: %u", &place.offset);
        std::sscanf(line.c_str(), " size: %u", &place.size);
        unsigned index = 0;
        if (is_ours && std::sscanf(line.c_str(), " arg_index: %u", &index) == 1 &&
            index < most_arguments && described.arguments[index].size == 0) {
            described.arguments[index] = place;
        }
    }
    return described;
}

struct known_kernels {
    struct launched_code {
        std::string bytes;
        kernel described;
    };

    std::mutex mutex;
    std::set<std::string> modules;
    std::vector<embedded_kernel> candidates = list_embedded_kernels();
    std::multimap<std::string, launched_code, std::less<>> by_head;
};

known_kernels& known()
{
    // Never destroyed: engines run while the process exits.
    static auto& instance = *new known_kernels;
    return instance;
}

/// Its name is empty if it is unknown.
const kernel& identify(std::string_view launched)
{
    constexpr size_t head_size = 512;
    const std::lock_guard lock(known().mutex);
    const std::string_view head = launched.substr(0, head_size);
    for (auto [each, end] = known().by_head.equal_range(head); each != end; ++each) {
        if (launched.starts_with(each->second.bytes)) {
            return each->second.described;
        }
    }
    const embedded_kernel* closest = nullptr;
    double best = 0;
    for (const embedded_kernel& candidate : known().candidates) {
        if (const double share = likeness(candidate.code, launched); share > best) {
            best = share;
            closest = &candidate;
        }
    }
    known_kernels::launched_code found;
    if (closest != nullptr) {
        found = {std::string(launched.substr(
                     0, closest->code.size() - std::min(closest->code.size(), longest_prologue))),
                 describe(*closest)};
    }
    return known().by_head.emplace(head, std::move(found))->second.described;
}

} // namespace

void add_module(std::string file)
{
    const std::lock_guard lock(known().mutex);
    if (const auto [kept, is_new] = known().modules.insert(std::move(file)); is_new) {
        add_kernels_of(kept->data(), known().candidates);
    }
}

bool run_builtin_kernel(gpu_memory& memory, const kernel_launch& launch)
{
    constexpr uint64_t vector_size = 16; // what one work item of the wide kernels moves
    const std::span<std::byte> code = memory.bytes_at(launch.code_address);
    const kernel& found = identify({reinterpret_cast<const char*>(code.data()), code.size()});
    std::array<uint64_t, most_arguments> values{};
    for (size_t index = 0; index < most_arguments; ++index) {
        const auto [offset, size] = found.arguments[index];
        if (offset + sizeof(uint64_t) <= launch.arguments.size()) {
            std::memcpy(&values[index], &launch.arguments[offset],
                        std::min<size_t>(size, sizeof(uint64_t)));
        }
    }
    const auto copy = [&](uint64_t item_size) {
        const auto [to, from, items, to_offset, from_offset] =
            std::tie(values[0], values[1], values[2], values[3], values[4]);
        memory.copy(to + to_offset, from + from_offset,
                    item_size * std::min(items, launch.work_items));
    };
    const auto fill = [&](uint64_t item_size, size_t pattern_size) {
        memory.fill(values[0] + values[1], item_size * launch.work_items,
                    std::as_bytes(std::span(&values[2], 1)).first(pattern_size));
    };
    // Its arguments are the two buffers, their origins and their pitches, the source's first.
    const auto row_start = [&](size_t side, uint64_t row) {
        const auto [x, y] = std::pair(values[2 + side] & UINT32_MAX, values[2 + side] >> 32);
        return values[side] + x + (y + row) * values[4 + side];
    };
    if (const auto* own = kernels_on_cpu::find(found.name)) {
        run_own_kernel(memory, *own, values, launch.groups);
    } else if (found.name == "CopyBufferRectBytes2d") {
        for (uint64_t row = 0; row < launch.rows; ++row) {
            memory.copy(row_start(1, row), row_start(0, row), launch.work_items);
        }
    } else if (found.name == "CopyBufferToBufferMiddleRegion") {
        copy(vector_size);
    } else if (found.name == "CopyBufferToBufferSideRegion") {
        copy(1);
    } else if (found.name == "FillBufferImmediate") {
        fill(vector_size, sizeof(uint32_t));
    } else if (found.name == "FillBufferImmediateLeftOver") {
        fill(1, 1);
    } else {
        return false;
    }
    return true;
}

} // namespace gpu_stub
