#include "test/stub/own_kernels.h"

namespace gpu_stub
{
namespace
{

class bound_memory final : public kernels_on_cpu::memory
{
public:
    explicit bound_memory(gpu_memory& bound) : bound_(bound) {}

    window window_at(uint64_t address, bool is_written) override
    {
        const binding& found =
            is_written ? bound_.writable_binding_at(address) : bound_.binding_at(address);
        const std::span<std::byte> rest = bound_.bytes_at(address);
        const uint64_t before = found.size - rest.size();
        return {address - before, found.size, rest.data() - before,
                found.is_compressed ? scramble_mask : std::byte{}};
    }

    void refuse_misaligned(uint64_t address) override
    {
        throw fault{"a kernel's access is misaligned at", address};
    }

private:
    gpu_memory& bound_;
};

} // namespace

void run_own_kernel(gpu_memory& memory, const kernels_on_cpu::kernel_facts& chosen,
                    std::span<const uint64_t> arguments, uint32_t groups)
{
    for (const uint64_t buffer : arguments.first(chosen.buffers)) {
        if (buffer != 0) {
            memory.binding_at(buffer);
        }
    }
    // One item does a group's work, so that the engine's thread leaves the cores to the program.
    bound_memory reachable(memory);
    kernels_on_cpu::run(chosen, arguments, groups, 1, reachable);
}

} // namespace gpu_stub
