#include "base/engine/probe_copy.h"

#include "base/util/hash.h"

#include <algorithm>
#include <cstring>
#include <thread>

namespace ucxze
{

probe_copy::probe_copy(const probe_resources& shared)
    : shared_(shared), state_(std::make_unique<state>(shared))
{
}

probe_copy::~probe_copy()
{
    if (!state_->queues.is_idle()) {
        abandon(std::move(state_));
    }
}

std::byte* probe_copy::open(const dmabuf& exported, const device* gpu)
{
    return keep(shared_.imports.open(exported, gpu))->base + exported.offset;
}

void probe_copy::copy(const device& gpu, std::byte* to, const std::byte* from)
{
    const route way = choose_route(place::pinned_for(*gpu.driver), place::memory_of(gpu), bytes, {},
                                   shared_.config);
    run({&gpu, way.engine(), 0}, plain_copy{to, from, bytes});
}

void probe_copy::launch(const device& gpu, const kernel_launch& work)
{
    // A launch cannot be taken back, and one that is overdue costs its memory for good.
    const engine_id compute{&gpu, engine_kind::compute, 0};
    const steady::time_point deadline = steady::now() + std::chrono::milliseconds(100);
    std::unique_ptr<ring> shared = shared_.rings.take(compute);
    bool is_clear = false;
    while (!(is_clear = shared->is_clear(1, true)) && steady::now() < deadline) {
        std::this_thread::sleep_for(std::chrono::microseconds(100));
    }
    shared_.rings.give_back(std::move(shared));
    if (!is_clear) {
        throw error(UCS_ERR_BUSY,
                    "other work keeps the compute engine of " + gpu.label() + " busy");
    }
    run(compute, work);
}

void probe_copy::run(engine_id engine, const engine_work& work)
{
    const device& gpu = *engine.gpu;
    command& piece = state_->current;
    piece.work = work;
    piece.engine = engine;
    piece.pace = urgency::blocking;
    engines& queues = state_->queues;
    queues.begin_call();
    for (queues.post(piece); queues.take_finished() == nullptr; queues.advance(urgency::blocking)) {
        if (queues.is_overdue()) {
            throw error(UCS_ERR_TIMED_OUT, "a test copy on " + gpu.label() + " did not finish");
        }
        std::this_thread::yield();
    }
    check(piece.result);
}

std::byte* probe_copy::host_buffer(const device& gpu)
{
    block& buffer = state_->host_buffers[&gpu];
    if (buffer.get() == nullptr) {
        buffer = shared_.pools.pool_for(memory_kind::pinned, gpu).acquire(bytes);
    }
    return buffer.get();
}

void probe_copy::write_pattern(const device& gpu, std::byte* to, uint64_t seed)
{
    std::ranges::copy(pattern(seed), host_buffer(gpu));
    copy(gpu, to, host_buffer(gpu));
}

bool probe_copy::holds_pattern(const device& gpu, const std::byte* from, uint64_t seed)
{
    std::memset(host_buffer(gpu), 0, bytes);
    copy(gpu, host_buffer(gpu), from);
    return std::memcmp(host_buffer(gpu), pattern(seed).data(), bytes) == 0;
}

std::vector<std::byte> probe_copy::pattern(uint64_t seed)
{
    // No compressor is documented, so there are stretches for any to take, and noise, which shows a
    // wrong offset. Those of the opposite seed lie elsewhere, so each overwrites other bytes.
    constexpr size_t stretch = 4096;
    constexpr uint64_t every_byte = 0x0101010101010101;
    std::vector<std::byte> data(bytes);
    for (size_t offset = 0; offset < bytes; offset += sizeof(uint64_t)) {
        const uint64_t kinds[] = {mix(seed, offset), 0, (seed % 255 + 1) * every_byte,
                                  mix(seed, 0)};
        std::memcpy(&data[offset], &kinds[(offset / stretch ^ seed) % std::size(kinds)],
                    sizeof(uint64_t));
    }
    return data;
}

} // namespace ucxze
