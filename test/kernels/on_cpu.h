// The plugin's kernels, built from their own source for the CPU. The simulator and the xe stub run
// these in place of the module that they were given.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <span>
#include <string_view>

namespace kernels_on_cpu
{

/// The addresses that a launch may use. Each function throws where a GPU would fault.
class memory
{
public:
    struct window {
        uint64_t start = 0;
        uint64_t size = 0;
        std::byte* bytes = nullptr; ///< null if read() and write() must be asked
        std::byte mask{};           ///< each byte is stored with these bits flipped
    };

    virtual window window_at(uint64_t address, bool is_written) = 0;
    virtual void read(uint64_t /*address*/, std::span<std::byte>) { std::abort(); }
    virtual void write(uint64_t /*address*/, std::span<const std::byte>) { std::abort(); }
    [[noreturn]] virtual void refuse_misaligned(uint64_t address) = 0;

protected:
    ~memory() = default;
};

struct kernel_facts {
    std::string_view name;
    size_t buffers; ///< its first arguments
    size_t arguments;
    void (*run_item)(const uint64_t* arguments);
};

/// Null if there is none of that name.
const kernel_facts* find(std::string_view name);

/// Groups run from the last to the first, since no order is promised.
void run(const kernel_facts&, std::span<const uint64_t> arguments, uint32_t groups,
         uint32_t group_size, memory&);

} // namespace kernels_on_cpu
