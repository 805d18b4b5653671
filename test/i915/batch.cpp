#include "test/i915/batch.h"

#include <algorithm>
#include <cinttypes>
#include <cstdio>
#include <cstring>

i915_stub::counters i915_stub_counters;

namespace i915_stub
{
namespace
{

enum client : uint32_t { client_mi = 0, client_blitter = 2, client_pipeline = 3 };

enum mi_opcode : uint32_t {
    mi_batch_end = 0x0a,
    mi_first_with_operands = 0x10,
    mi_store_data = 0x20,
    mi_store_register = 0x24,
    mi_flush = 0x26,
    mi_batch_start = 0x31,
};

enum blitter_opcode : uint32_t { block_copy = 0x41, fast_color_fill = 0x44 };

enum pipeline_opcode : uint32_t { pipe_control = 0x7a00, compute_walker = 0x7208 };

enum post_sync : uint32_t { post_sync_none = 0, post_sync_data = 1, post_sync_timestamp = 3 };

/// Stands for every timestamp. The driver takes 1 for "not yet written".
constexpr uint64_t timestamp = 2;

struct fault {
    const char* what;
    uint64_t value;
};

struct command {
    const uint32_t* words;

    uint32_t bits(int word, int first, int count) const
    {
        return (words[word] >> first) & ((1U << count) - 1);
    }
    uint64_t quad(int word) const { return words[word] | uint64_t{words[word + 1]} << 32; }
    /// The low bits of an address field hold flags.
    uint64_t address(int word, uint64_t alignment) const { return quad(word) & ~(alignment - 1); }
    uint32_t length(int field_width = 8) const { return bits(0, 0, field_width) + 2; }
};

/// The destination of a copy or fill.
struct rectangle {
    uint64_t address, pitch, pixel_bytes, row_bytes, rows;

    explicit rectangle(command blit)
    {
        constexpr std::array<uint64_t, 8> bytes_by_depth = {1, 2, 4, 8, 12, 16};
        address = blit.quad(4);
        pitch = blit.bits(1, 0, 18) + 1;
        pixel_bytes = bytes_by_depth[blit.bits(0, 19, 3)];
        row_bytes = blit.bits(3, 0, 16) * pixel_bytes;
        rows = blit.bits(3, 16, 16);
    }
};

class engine
{
public:
    explicit engine(card_memory& memory) : memory_(memory) {}

    void run(uint64_t address)
    {
        jump(address);
        while (!ended_) {
            if (next_ >= end_) {
                throw fault{"a batch ran past its buffer; it began at", address};
            }
            command current{next_};
            switch (current.bits(0, 29, 3)) {
            case client_mi:
                run_mi(current);
                break;
            case client_blitter:
                run_blitter(current);
                break;
            case client_pipeline:
                run_pipeline(current);
                break;
            default:
                throw fault{"unknown command", current.words[0]};
            }
        }
    }

private:
    std::span<std::byte> bytes_at(uint64_t address, uint64_t at_most)
    {
        std::span<std::byte> bytes = memory_.translate(address);
        if (bytes.empty()) {
            throw fault{"nothing is bound at", address};
        }
        return bytes.first(std::min(bytes.size(), at_most));
    }

    void jump(uint64_t address)
    {
        std::span<std::byte> bytes = bytes_at(address, UINT64_MAX);
        next_ = reinterpret_cast<const uint32_t*>(bytes.data());
        const size_t words = bytes.size() / sizeof(uint32_t);
        end_ = next_ + words;
    }

    /// Another thread may be polling the word, and must then see the data written before it.
    template <typename word>
    void store(uint64_t address, word value)
    {
        auto* target = reinterpret_cast<word*>(bytes_at(address, sizeof value).data());
        std::atomic_ref(*target).store(value, std::memory_order_release);
    }

    void signal(uint32_t operation, uint64_t address, uint64_t data)
    {
        if (operation != post_sync_none) {
            store(address, operation == post_sync_data ? data : timestamp);
        }
    }

    /// An allocation spread over tiles is several buffers, so a row may cross from one to the next.
    void copy(uint64_t to, uint64_t from, uint64_t size)
    {
        for (uint64_t done = 0; done < size;) {
            std::span<std::byte> target = bytes_at(to + done, size - done);
            std::span<std::byte> source = bytes_at(from + done, target.size());
            std::memmove(target.data(), source.data(), source.size());
            done += source.size();
        }
    }

    void run_mi(command mi)
    {
        switch (uint32_t opcode = mi.bits(0, 23, 6)) {
        case mi_batch_end:
            ended_ = caller_next_ == nullptr;
            next_ = caller_next_;
            end_ = caller_end_;
            caller_next_ = nullptr;
            break;
        case mi_batch_start:
            start_batch(mi);
            break;
        case mi_store_data:
            if (bool is_quad = mi.bits(0, 21, 1); is_quad) {
                store(mi.address(1, 4), mi.quad(3));
            } else {
                store(mi.address(1, 4), mi.words[3]);
            }
            next_ += mi.length(10);
            break;
        case mi_store_register:
            store(mi.address(2, 4), uint32_t{timestamp});
            next_ += mi.length();
            break;
        case mi_flush:
            signal(mi.bits(0, 14, 2), mi.address(1, 8), mi.quad(3));
            next_ += mi.length(6);
            break;
        default:
            next_ += opcode < mi_first_with_operands ? 1 : mi.length();
        }
    }

    void start_batch(command start)
    {
        next_ += start.length();
        bool predicated = start.bits(0, 15, 1);
        bool returns = start.bits(0, 22, 1);
        if (predicated) {
            return;
        }
        if (returns) {
            caller_next_ = next_;
            caller_end_ = end_;
        }
        jump(start.address(1, 4));
    }

    void run_blitter(command blit)
    {
        switch (blit.bits(0, 22, 7)) {
        case block_copy:
            copy_rectangle(rectangle(blit), blit.quad(9), blit.bits(8, 0, 18) + 1);
            break;
        case fast_color_fill:
            fill_rectangle(rectangle(blit), reinterpret_cast<const std::byte*>(blit.words + 7));
            break;
        default:
            throw fault{"unknown copy engine command", blit.words[0]};
        }
        next_ += blit.length();
    }

    void copy_rectangle(const rectangle& to, uint64_t from, uint64_t from_pitch)
    {
        if (to.pitch == to.row_bytes && from_pitch == to.row_bytes) {
            return copy(to.address, from, to.rows * to.row_bytes);
        }
        for (uint64_t row = 0; row < to.rows; ++row) {
            copy(to.address + row * to.pitch, from + row * from_pitch, to.row_bytes);
        }
    }

    void fill_rectangle(const rectangle& to, const std::byte* pixel)
    {
        for (uint64_t done = 0; done < to.row_bytes;) {
            for (std::byte& byte : bytes_at(to.address + done, to.row_bytes - done)) {
                byte = pixel[done++ % to.pixel_bytes];
            }
        }
        for (uint64_t row = 1; row < to.rows; ++row) {
            copy(to.address + row * to.pitch, to.address, to.row_bytes);
        }
    }

    void run_pipeline(command pipeline)
    {
        uint32_t opcode = pipeline.bits(0, 16, 16);
        if (opcode == pipe_control) {
            signal(pipeline.bits(1, 14, 2), pipeline.address(2, 4), pipeline.quad(4));
        } else if (opcode == compute_walker) {
            constexpr int post_sync_word = 26;
            skip_kernel(command{pipeline.words + post_sync_word});
        }
        bool single_word = pipeline.bits(0, 27, 2) == 1;
        next_ += single_word ? 1 : pipeline.length();
    }

    void skip_kernel(command sync)
    {
        ++i915_stub_counters.skipped_kernels;
        uint32_t operation = sync.bits(0, 0, 2);
        if (operation == post_sync_timestamp) {
            // Start and end, each on the context's clock and on the global one.
            for (uint64_t slot = 0; slot < 4; ++slot) {
                store(sync.quad(1) + slot * sizeof(uint32_t), uint32_t{timestamp});
            }
        } else {
            signal(operation, sync.quad(1), sync.quad(3));
        }
    }

    card_memory& memory_;
    const uint32_t* next_ = nullptr;
    const uint32_t* end_ = nullptr;
    const uint32_t* caller_next_ = nullptr;
    const uint32_t* caller_end_ = nullptr;
    bool ended_ = false;
};

} // namespace

bool run_batch(card_memory& memory, uint64_t address)
{
    ++i915_stub_counters.submissions;
    try {
        engine(memory).run(address);
        return true;
    } catch (const fault& cause) {
        ++i915_stub_counters.gpu_faults;
        std::fprintf(stderr, "i915 stub: GPU fault: %s %#" PRIx64 "\n", cause.what, cause.value);
        return false;
    }
}

} // namespace i915_stub
