#include "test/stub/engine.h"

#include "test/stub/builtin_kernels.h"
#include "test/stub/card.h"

#include <algorithm>
#include <bit>
#include <chrono>
#include <cinttypes>
#include <cstdio>

namespace gpu_stub
{
namespace
{

enum client : uint32_t {
    client_mi = 0,
    client_blitter = 2,
    client_pipeline = 3,
    client_barrier = 5,
};

enum mi_opcode : uint32_t {
    mi_batch_end = 0x0a,
    mi_first_with_operands = 0x10,
    mi_semaphore_wait = 0x1c,
    mi_store_data = 0x20,
    mi_load_register_immediate = 0x22,
    mi_store_register = 0x24,
    mi_flush = 0x26,
    mi_load_register_memory = 0x29,
    mi_load_register_register = 0x2a,
    mi_copy_word = 0x2e,
    mi_atomic = 0x2f,
    mi_batch_start = 0x31,
};

enum blitter_opcode : uint32_t {
    block_copy = 0x41,
    fast_color_fill = 0x44,
    memory_copy = 0x5a,
    memory_set = 0x5b,
};

enum pipeline_opcode : uint32_t {
    state_base_address = 0x6101,
    compute_walker = 0x7208,
    pipe_control = 0x7a00,
};

enum post_sync : uint32_t { post_sync_none = 0, post_sync_data = 1, post_sync_timestamp = 3 };

struct rectangle {
    uint64_t address;
    uint64_t pitch;
};

struct extent {
    uint64_t row_bytes;
    uint64_t rows;
};

void copy_rows(gpu_memory& memory, rectangle to, rectangle from, extent size)
{
    if (to.pitch == size.row_bytes && from.pitch == size.row_bytes) {
        size = {size.rows * size.row_bytes, 1};
    }
    for (uint64_t row = 0; row < size.rows; ++row) {
        memory.copy(to.address + row * to.pitch, from.address + row * from.pitch, size.row_bytes);
    }
}

void fill_rows(gpu_memory& memory, rectangle to, extent size, std::span<const std::byte> pixel)
{
    memory.fill(to.address, size.row_bytes, pixel);
    copy_rows(memory, {to.address + to.pitch, to.pitch}, {to.address, 0},
              {size.row_bytes, size.rows - 1});
}

} // namespace

struct engine::command {
    const uint32_t* words;

    uint32_t bits(int word, int first, int count) const
    {
        return (words[word] >> first) & ((1U << count) - 1);
    }
    bool flag(int word, int bit) const { return bits(word, bit, 1) != 0; }
    uint64_t quad(int word) const { return words[word] | uint64_t{words[word + 1]} << 32; }
    /// The low bits of an address field hold flags.
    uint64_t address(int word, uint64_t alignment = 4) const
    {
        return quad(word) & ~(alignment - 1);
    }
    /// In words.
    uint32_t length(int field_width = 8) const { return bits(0, 0, field_width) + 2; }
    command from(int word) const { return {words + word}; }
    std::span<const std::byte> bytes(int word, size_t count) const
    {
        return {reinterpret_cast<const std::byte*>(words + word), count};
    }
};

uint64_t timestamp_now()
{
    using ticks = std::chrono::duration<double, std::ratio<1, timestamp_hz>>;
    // The driver takes 1 for "not yet written".
    return uint64_t(ticks(std::chrono::steady_clock::now().time_since_epoch()).count()) | 2;
}

void engine::start(uint64_t batch_address)
{
    next_ = batch_address;
    callers_.clear();
}

engine::outcome engine::run()
{
    try {
        while (next_ != 0) {
            if (!step()) {
                return outcome::waits;
            }
        }
        return outcome::ended;
    } catch (const fault& cause) {
        ++gpu_stub_counters.gpu_faults;
        std::fprintf(stderr, "GPU stub: fault: %s %#" PRIx64 "\n", cause.what, cause.value);
        return outcome::faulted;
    }
}

bool engine::step()
{
    const command current{reinterpret_cast<const uint32_t*>(memory_.bytes_at(next_).data())};
    uint64_t length = current.length();
    switch (current.bits(0, 29, 3)) {
    case client_mi:
        return run_mi(current);
    case client_blitter:
        run_blitter(current);
        break;
    case client_pipeline:
        run_pipeline(current);
        length = current.bits(0, 27, 2) == 1 ? 1 : length;
        break;
    case client_barrier:
        break;
    default:
        throw fault{"unknown command", current.words[0]};
    }
    next_ += length * sizeof(uint32_t);
    return true;
}

bool engine::run_mi(const command& mi)
{
    const uint32_t opcode = mi.bits(0, 23, 6);
    if (opcode == mi_semaphore_wait && !is_released(mi)) {
        return false;
    }
    const int length_bits = opcode == mi_store_data ? 10 : opcode == mi_flush ? 6 : 8;
    next_ += (opcode < mi_first_with_operands ? 1 : mi.length(length_bits)) * sizeof(uint32_t);
    switch (opcode) {
    case mi_semaphore_wait:
        break;
    case mi_batch_end:
        next_ = callers_.empty() ? 0 : callers_.back();
        callers_.resize(std::max<size_t>(callers_.size(), 1) - 1);
        break;
    case mi_batch_start:
        start_batch(mi);
        break;
    case mi_store_data:
        if (const bool is_quad = mi.flag(0, 21); is_quad) {
            memory_.word_at<uint64_t>(mi.address(1)) = mi.quad(3);
        } else {
            memory_.word_at<uint32_t>(mi.address(1)) = mi.words[3];
        }
        break;
    case mi_flush:
        signal(mi.bits(0, 14, 2), mi.address(1, 8), mi.quad(3));
        break;
    case mi_load_register_immediate:
        for (uint32_t word = 1; word + 1 < mi.length(); word += 2) {
            register_at(mi.words[word]) = mi.words[word + 1];
        }
        break;
    case mi_load_register_memory:
        register_at(mi.words[1]) = memory_.word_at<uint32_t>(mi.address(2));
        break;
    case mi_load_register_register:
        register_at(mi.words[2]) = uint32_t{register_at(mi.words[1])};
        break;
    case mi_store_register:
        memory_.word_at<uint32_t>(mi.address(2)) = register_at(mi.words[1]);
        break;
    case mi_copy_word:
        memory_.copy(mi.address(1), mi.address(3), sizeof(uint32_t));
        break;
    case mi_atomic:
        run_atomic(mi);
        break;
    default:
        if (opcode >= mi_first_with_operands && hardware_ != generation::alchemist) {
            throw fault{"unknown command", mi.words[0]};
        }
    }
    return true;
}

bool engine::is_released(const command& wait)
{
    if (hardware_ == generation::alchemist) {
        return true;
    }
    const bool polls_register = wait.flag(0, 16);
    const bool is_indirect = wait.flag(0, 17);
    const uint32_t seen = polls_register ? register_at(wait.words[2])
                                         : memory_.word_at<uint32_t>(wait.address(2)).load();
    const uint32_t wanted = is_indirect ? general_registers_[0] : wait.words[1];
    const std::array<bool, 8> by_comparison{(seen > wanted),  (seen >= wanted), (seen < wanted),
                                            (seen <= wanted), (seen == wanted), (seen != wanted)};
    return by_comparison[wait.bits(0, 12, 3)];
}

void engine::start_batch(const command& start)
{
    const bool is_predicated = start.flag(0, 15);
    if (hardware_ != generation::alchemist && (is_predicated || start.flag(0, 18))) {
        throw fault{"a conditional or indirect jump", start.words[0]};
    }
    if (is_predicated) {
        return;
    }
    if (const bool returns = start.flag(0, 22); returns) {
        callers_.push_back(next_);
    }
    next_ = start.address(1);
}

void engine::run_atomic(const command& atomic)
{
    enum operation : uint32_t { move = 4, increment, decrement, add };
    const bool has_operand = atomic.flag(0, 18);
    const auto apply = [&](auto word, uint64_t operand) {
        switch (atomic.bits(0, 8, 5)) {
        case move:
            return void(word = operand);
        case increment:
            return void(++word);
        case decrement:
            return void(--word);
        case add:
            return void(word += operand);
        default:
            throw fault{"unknown atomic operation", atomic.words[0]};
        }
    };
    const uint64_t low = has_operand ? atomic.words[3] : general_registers_[0];
    if (const bool is_quad = atomic.flag(0, 13); is_quad) {
        const uint64_t high = has_operand ? atomic.words[5] : general_registers_[1];
        apply(memory_.word_at<uint64_t>(atomic.address(1)), high << 32 | low);
    } else {
        apply(memory_.word_at<uint32_t>(atomic.address(1)), low);
    }
}

void engine::run_blitter(const command& blit)
{
    const auto pitch = [&blit](int word) { return uint64_t{blit.bits(word, 0, 18)} + 1; };
    // The first two commands count pixels, and the others bytes.
    constexpr std::array<uint64_t, 8> bytes_by_depth = {1, 2, 4, 8, 12, 16};
    const uint64_t pixel = bytes_by_depth[blit.bits(0, 19, 3)];
    const extent pixels{blit.bits(3, 0, 16) * pixel, blit.bits(3, 16, 16)};
    extent bytes{blit.bits(1, 0, 24) + 1, blit.bits(0, 17, 2) != 0 ? pitch(2) : 1};
    switch (blit.bits(0, 22, 7)) {
    case block_copy:
        return copy_rows(memory_, {blit.quad(4), pitch(1)}, {blit.quad(9), pitch(8)}, pixels);
    case fast_color_fill:
        return fill_rows(memory_, {blit.quad(4), pitch(1)}, pixels, blit.bytes(7, pixel));
    case memory_copy:
        bytes.row_bytes *= blit.flag(0, 19) ? 256 : 1; // page mode
        return copy_rows(memory_, {blit.quad(7), pitch(4)}, {blit.quad(5), pitch(3)}, bytes);
    case memory_set:
        return fill_rows(memory_, {blit.quad(4), pitch(3)}, bytes, blit.bytes(6, 4).last(1));
    default:
        throw fault{"unknown copy engine command", blit.words[0]};
    }
}

void engine::run_pipeline(const command& pipeline)
{
    switch (pipeline.bits(0, 16, 16)) {
    case state_base_address:
        // The lowest bit says whether the field is to be taken.
        indirect_data_base_ = pipeline.flag(1, 0) ? pipeline.address(1, 4096) : indirect_data_base_;
        instruction_base_ = pipeline.flag(10, 0) ? pipeline.address(10, 4096) : instruction_base_;
        break;
    case pipe_control:
        signal(pipeline.bits(1, 14, 2), pipeline.address(2), pipeline.quad(4));
        break;
    case compute_walker:
        run_walker(pipeline);
        break;
    default:
        break;
    }
}

void engine::run_walker(const command& walker)
{
    const bool is_xe2 = hardware_ == generation::battlemage;
    const command descriptor = walker.from(is_xe2 ? 19 : 18);
    const command sync = descriptor.from(8);
    const auto launch = [&] {
        constexpr uint64_t lanes_in_thread = 32;
        const bool makes_local_ids = walker.flag(4, 29);
        const uint64_t group_size = makes_local_ids
                                        ? walker.bits(6, 0, 10) + 1
                                        : (descriptor.bits(5, 0, 10) - 1) * lanes_in_thread +
                                              std::popcount(walker.words[5]);
        const uint64_t group_rows = makes_local_ids ? walker.bits(6, 10, 10) + 1 : 1;
        kernel_launch made{instruction_base_ + (descriptor.words[0] & ~63U),
                           {},
                           walker.words[7],
                           group_size * walker.words[7],
                           group_rows * walker.words[8]};
        // The first arguments may follow the command itself.
        const auto rest =
            std::ranges::copy(sync.bytes(5, walker.flag(4, 25) ? 32 : 0), made.arguments.begin());
        if (const uint64_t size = walker.bits(2, 0, 17); size > 0) {
            std::ranges::copy(
                memory_.bytes_at(indirect_data_base_ + (walker.words[3] & ~63U),
                                 std::min<uint64_t>(size, made.arguments.end() - rest.out)),
                rest.out);
        }
        return made;
    };
    if (!gpu_stub_counters.runs_builtin_kernels || !run_builtin_kernel(memory_, launch())) {
        ++gpu_stub_counters.skipped_kernels;
    }
    if (sync.bits(0, 0, 2) != post_sync_timestamp) {
        return signal(sync.bits(0, 0, 2), sync.quad(1), sync.quad(3));
    }
    // Start and end, each on the context's clock and on the global one.
    for (uint64_t slot = 0; slot < 4; ++slot) {
        if (is_xe2) {
            memory_.word_at<uint64_t>(sync.quad(1) + slot * sizeof(uint64_t)) = timestamp_now();
        } else {
            memory_.word_at<uint32_t>(sync.quad(1) + slot * sizeof(uint32_t)) = timestamp_now();
        }
    }
}

void engine::signal(uint32_t operation, uint64_t address, uint64_t data)
{
    if (operation != post_sync_none) {
        memory_.word_at<uint64_t>(address) = operation == post_sync_data ? data : timestamp_now();
    }
}

uint32_t& engine::register_at(uint32_t offset)
{
    constexpr uint32_t first_general = 0x600;
    constexpr uint32_t global_clock = 0x358;
    constexpr uint32_t context_clock = 0x3a8;
    offset &= 0x7fc; // each engine has the same registers at its own base
    if (const size_t index = (offset - first_general) / 4; index < general_registers_.size()) {
        return general_registers_[index];
    }
    other_register_ = offset == global_clock || offset == context_clock ? timestamp_now() : 0;
    return other_register_;
}

} // namespace gpu_stub
