#include "test/support/buffer.h"

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <cstring>
#include <ostream>

namespace ucxze::test
{
namespace
{

constexpr size_t alignment = 64;
std::atomic<uint64_t> next_seed{1};

uint64_t mix(uint64_t value)
{
    value = (value ^ (value >> 31)) * 0x9e3779b97f4a7c15;
    return value ^ (value >> 29);
}

} // namespace

std::string name_of(memory_kind kind)
{
    constexpr std::array names{"pageable", "ze_host", "ze_device", "ze_managed"};
    return names.at(static_cast<size_t>(kind));
}

ucs_memory_type_t memory_type(memory_kind kind)
{
    constexpr std::array types{UCS_MEMORY_TYPE_HOST, UCS_MEMORY_TYPE_ZE_HOST,
                               UCS_MEMORY_TYPE_ZE_DEVICE, UCS_MEMORY_TYPE_ZE_MANAGED};
    return types.at(static_cast<size_t>(kind));
}

std::ostream& operator<<(std::ostream& stream, memory_kind kind)
{
    return stream << name_of(kind);
}

std::ostream& operator<<(std::ostream& stream, memory_place place)
{
    stream << place.kind;
    return place.on_gpu() ? stream << place.device : stream;
}

uint64_t fresh_seed()
{
    return next_seed++;
}

void start_seeds_at(uint64_t seed)
{
    next_seed = mix(seed);
}

byte_vector pattern(uint64_t seed, size_t size)
{
    constexpr size_t word_size = sizeof(uint64_t);
    byte_vector bytes(size + word_size);
    const uint64_t start = mix(mix(seed) + 1);
    for (size_t offset = 0; offset < size; offset += word_size) {
        // Every fourth stretch is a run of one byte, which a GPU would compress.
        constexpr size_t stretch = 192;
        constexpr uint64_t every_byte = 0x0101010101010101;
        const uint64_t word = offset / stretch % 4 == 1
                                  ? mix(start + offset / stretch) % 256 * every_byte
                                  : mix(start + offset);
        std::memcpy(&bytes[offset], &word, word_size);
    }
    bytes.resize(size);
    return bytes;
}

std::string difference(const byte_vector& actual, const byte_vector& expected)
{
    if (actual == expected) {
        return {};
    }
    if (actual.size() != expected.size()) {
        return std::to_string(actual.size()) + " bytes, not " + std::to_string(expected.size());
    }
    const auto first = std::mismatch(actual.begin(), actual.end(), expected.begin()).first;
    const auto last = std::mismatch(actual.rbegin(), actual.rend(), expected.rbegin()).first;
    return "wrong bytes from offset " + std::to_string(first - actual.begin()) + " to " +
           std::to_string(actual.rend() - last) + " of " + std::to_string(actual.size());
}

allocation allocate(memory_place place, size_t size)
{
    void* memory = nullptr;
    if (place.kind == memory_kind::pageable) {
        CHECKED(posix_memalign(&memory, alignment, size) == 0);
        return {memory, std::free};
    }
    const gpu_device& device = devices().at(place.device);
    const ze_host_mem_alloc_desc_t host{ZE_STRUCTURE_TYPE_HOST_MEM_ALLOC_DESC, nullptr, 0};
    const ze_device_mem_alloc_desc_t local{ZE_STRUCTURE_TYPE_DEVICE_MEM_ALLOC_DESC, nullptr, 0, 0};
    if (place.kind == memory_kind::ze_host) {
        CHECKED(zeMemAllocHost(device.context, &host, size, alignment, &memory));
    } else if (place.kind == memory_kind::ze_device) {
        CHECKED(zeMemAllocDevice(device.context, &local, size, alignment, device.handle, &memory));
    } else {
        CHECKED(zeMemAllocShared(device.context, &local, &host, size, alignment, device.handle,
                                 &memory));
    }
    return {memory, [&device](void* pointer) { zeMemFree(device.context, pointer); }};
}

app_buffer::app_buffer(memory_place place, size_t size, size_t misalignment)
    : app_buffer(place, allocate(place, size + misalignment + 2 * guard),
                 size + misalignment + 2 * guard, misalignment)
{
}

app_buffer::app_buffer(memory_place place, allocation memory, size_t allocated, size_t misalignment)
    : place_(place), memory_(std::move(memory)), lead_(guard + misalignment),
      size_(allocated - lead_ - guard)
{
    // Guards depend on the address, so that an overrun cannot bring matching ones from its source.
    store(base(), pattern(address(), lead_));
    store(end(), pattern(address(), guard));
    fill();
}

void app_buffer::fill(uint64_t seed)
{
    seed_ = seed;
    write(pattern(seed, size_));
}

void app_buffer::write(const byte_vector& bytes, size_t offset)
{
    store(data() + offset, bytes);
}

byte_vector app_buffer::read() const
{
    return load(data(), size_);
}

std::string app_buffer::mismatch(const byte_vector& expected) const
{
    if (load(base(), lead_) != pattern(address(), lead_)) {
        return "the guard before the buffer was overwritten";
    }
    if (load(end(), guard) != pattern(address(), guard)) {
        return "the guard after the buffer was overwritten";
    }
    return difference(read(), expected);
}

void app_buffer::store(uint8_t* where, const byte_vector& bytes)
{
    if (place_.on_gpu()) {
        write_device(place_.device, where, bytes.data(), bytes.size());
    } else {
        std::copy(bytes.begin(), bytes.end(), where);
    }
}

byte_vector app_buffer::load(const uint8_t* where, size_t size) const
{
    if (!place_.on_gpu()) {
        return {where, where + size};
    }
    byte_vector bytes(size);
    read_device(place_.device, bytes.data(), where, size);
    return bytes;
}

bare_buffer::bare_buffer(int device, size_t size)
    : device_(device), memory_(allocate({memory_kind::ze_device, device}, size)), size_(size)
{
}

void bare_buffer::fill(uint64_t seed) const
{
    write_device(device_, data(), pattern(seed, size_).data(), size_);
}

std::string bare_buffer::mismatch(uint64_t seed) const
{
    byte_vector bytes(size_);
    read_device(device_, bytes.data(), data(), size_);
    return difference(bytes, pattern(seed, size_));
}

} // namespace ucxze::test
