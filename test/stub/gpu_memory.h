// Memory as an engine reaches it: through the bindings of an address space.
#pragma once

#include "test/stub/memory.h"

#include <atomic>

namespace gpu_stub
{

/// Thrown where a GPU would fault, and for what the stub cannot do.
struct fault {
    const char* what;
    uint64_t value;
};

class gpu_memory
{
public:
    explicit gpu_memory(address_space& addresses) : addresses_(addresses) {}

    /// The raw bytes from `address` on, as far as one binding holds them.
    std::span<std::byte> bytes_at(uint64_t address, uint64_t at_most = UINT64_MAX);

    /// Another thread may be polling the word, or have written it after other data.
    template <typename word>
    std::atomic_ref<word> word_at(uint64_t address)
    {
        return std::atomic_ref(*reinterpret_cast<word*>(bytes_at(address).data()));
    }

    void copy(uint64_t to, uint64_t from, uint64_t size);
    void fill(uint64_t to, uint64_t size, std::span<const std::byte> pattern);

    const binding& binding_at(uint64_t address);
    const binding& writable_binding_at(uint64_t address);

private:
    address_space& addresses_;
};

} // namespace gpu_stub
