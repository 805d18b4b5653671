#include "base/engine/cpu_copy.h"

#include <immintrin.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdint>
#include <cstring>

namespace ucxze
{
namespace
{

constexpr size_t vector_size = sizeof(__m128i);

size_t bytes_to_alignment(const std::byte* address, size_t bytes)
{
    return std::min(bytes, -reinterpret_cast<uintptr_t>(address) % vector_size);
}

} // namespace

void write_streaming(std::byte* to, const std::byte* from, size_t bytes)
{
    size_t done = bytes_to_alignment(to, bytes);
    std::memcpy(to, from, done);
    for (; bytes - done >= vector_size; done += vector_size) {
        _mm_stream_si128(reinterpret_cast<__m128i*>(to + done),
                         _mm_loadu_si128(reinterpret_cast<const __m128i*>(from + done)));
    }
    std::memcpy(to + done, from + done, bytes - done);
    _mm_sfence();
}

__attribute__((target("sse4.1"))) void read_streaming(std::byte* to, const std::byte* from,
                                                      size_t bytes)
{
    _mm_mfence(); // streaming loads may otherwise be served from a line that an earlier one fetched
    size_t done = bytes_to_alignment(from, bytes);
    std::memcpy(to, from, done);
    for (; bytes - done >= vector_size; done += vector_size) {
        auto* source = reinterpret_cast<__m128i*>(const_cast<std::byte*>(from + done));
        _mm_storeu_si128(reinterpret_cast<__m128i*>(to + done), _mm_stream_load_si128(source));
    }
    std::memcpy(to + done, from + done, bytes - done);
}

bool is_readable(const std::byte* address)
{
    // The kernel reads the signal set before it refuses the operation. Unlike process_vm_readv,
    // this needs no right that a container may lack.
    constexpr int no_such_operation = -1;
    const uintptr_t word = reinterpret_cast<uintptr_t>(address) & ~(sizeof(uint64_t) - 1);
    syscall(SYS_rt_sigprocmask, no_such_operation, word, nullptr, sizeof(uint64_t));
    return errno != EFAULT;
}

} // namespace ucxze
