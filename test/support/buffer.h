// The application's buffers, filled from a seed and fenced by guard bytes.
#pragma once

#include "test/support/gpu.h"

#include <ucs/memory/memory_type.h>

#include <array>
#include <iosfwd>
#include <memory>

namespace ucxze::test
{

enum class memory_kind { pageable, ze_host, ze_device, ze_managed };

inline constexpr std::array all_kinds{memory_kind::pageable, memory_kind::ze_host,
                                      memory_kind::ze_device, memory_kind::ze_managed};

std::string name_of(memory_kind kind);
ucs_memory_type_t memory_type(memory_kind kind);
std::ostream& operator<<(std::ostream& stream, memory_kind kind);

struct memory_place {
    memory_place(memory_kind of_kind = memory_kind::ze_device, int on_device = 0)
        : kind(of_kind), device(on_device)
    {
    }

    bool on_gpu() const
    {
        return kind == memory_kind::ze_device || kind == memory_kind::ze_managed;
    }

    memory_kind kind;
    int device; ///< an index into devices()
};

std::ostream& operator<<(std::ostream& stream, memory_place place);

/// Differs from every earlier one in this process and its peers, and is the same in each run.
uint64_t fresh_seed();
void start_seeds_at(uint64_t seed);
byte_vector pattern(uint64_t seed, size_t size);

/// Empty if the bytes are equal; otherwise says where they differ.
std::string difference(const byte_vector& actual, const byte_vector& expected);

/// Owns memory and frees it in its own way.
using allocation = std::shared_ptr<void>;
allocation allocate(memory_place place, size_t size);

/// Shared memory is read and written by an engine, and so stays on its device.
class app_buffer
{
public:
    static constexpr size_t guard = 64;

    /// Holds the pattern of a fresh seed, `misalignment` bytes past a 64-byte boundary.
    app_buffer(memory_place place, size_t size, size_t misalignment = 0);
    /// The same in memory from elsewhere, of which the guards take `2 * guard` bytes.
    app_buffer(memory_place place, allocation memory, size_t allocated, size_t misalignment = 0);

    memory_place place() const { return place_; }
    size_t size() const { return size_; }
    uint64_t seed() const { return seed_; }
    uint8_t* base() const { return static_cast<uint8_t*>(memory_.get()); }
    uint8_t* data() const { return base() + lead_; }
    uint64_t address() const { return reinterpret_cast<uintptr_t>(data()); }
    bool contains(const void* pointer) const { return pointer >= data() && pointer < end(); }

    /// Brings shared memory to the host, until the next call that reads or writes it.
    void touch() const { static_cast<void>(*static_cast<volatile uint8_t*>(base())); }

    void fill(uint64_t seed = fresh_seed());
    void write(const byte_vector& bytes, size_t offset = 0);
    byte_vector read() const;

    /// Empty if the buffer holds these bytes and its guards are whole. See EXPECT_HOLDS.
    std::string mismatch(const byte_vector& expected) const;
    std::string mismatch(uint64_t seed) const { return mismatch(pattern(seed, size_)); }
    std::string mismatch(const app_buffer& source) const { return mismatch(source.seed()); }

private:
    uint8_t* end() const { return data() + size_; }
    void store(uint8_t* where, const byte_vector& bytes);
    byte_vector load(const uint8_t* where, size_t size) const;

    memory_place place_;
    allocation memory_;
    size_t lead_;
    size_t size_;
    uint64_t seed_ = 0;
};

/// A whole device allocation, with no guards between its bytes and what the driver puts beside
/// them.
class bare_buffer
{
public:
    bare_buffer(int device, size_t size);

    void* data() const { return memory_.get(); }
    size_t size() const { return size_; }

    void fill(uint64_t seed) const;
    std::string mismatch(uint64_t seed) const;

private:
    int device_;
    allocation memory_;
    size_t size_;
};

/// `expected` is a seed, bytes, or the buffer whose own pattern was copied.
#define EXPECT_HOLDS(buffer, expected) EXPECT_EQ((buffer).mismatch(expected), "")
#define ASSERT_HOLDS(buffer, expected) ASSERT_EQ((buffer).mismatch(expected), "")

} // namespace ucxze::test
