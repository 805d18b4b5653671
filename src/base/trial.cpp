#include "base/trial.h"

#include "base/engines.h"
#include "base/hash.h"
#include "base/runtime.h"

#include <algorithm>
#include <cstring>
#include <thread>

namespace ucxze
{

struct trial::state {
    explicit state(runtime& shared)
        : host(shared.shared_from_this()),
          queues(transport::copy, shared.config, shared.stats, shared.rings, 0)
    {
        whole.bytes = bytes;
        whole.pace = urgency::blocking;
        whole.is_blocking = true;
    }

    std::shared_ptr<runtime> host;
    std::vector<std::shared_ptr<const resource>> kept;
    std::map<const device*, block> host_buffers;
    transfer whole;
    engine_piece current;
    engines queues;
};

trial::trial(runtime& host) : state_(std::make_unique<state>(host)) {}

trial::~trial()
{
    if (!state_->queues.is_idle()) {
        abandon(std::move(state_));
    }
}

std::shared_ptr<const own_buffer> trial::allocate(const device& gpu)
{
    runtime& host = *state_->host;
    const bool compresses = host.probed.compression_of(gpu) != compression::none;
    auto made = std::make_shared<own_buffer>(
        host.memory, compresses ? allocate_for_export(gpu, bytes) : allocate_unpooled(gpu, bytes));
    keep(made);
    return made;
}

void trial::keep(std::shared_ptr<const resource> used)
{
    state_->kept.push_back(std::move(used));
}

std::byte* trial::open(const dmabuf& exported, const device* gpu)
{
    const std::shared_ptr<const view> opened = state_->host->buffers.open(exported, gpu);
    keep(opened);
    return opened->base + exported.offset;
}

void trial::copy(const device& gpu, std::byte* to, const std::byte* from)
{
    runtime& host = *state_->host;
    const route way =
        choose_route(place::pinned_for(*gpu.home), place::memory_of(gpu), bytes, {}, host.config);
    engine_piece& piece = state_->current;
    piece = {{.to = to, .from = from, .bytes = bytes, .result = {}},
             &state_->whole,
             {&gpu, way.engine(), 0}};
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

std::byte* trial::host_buffer(const device& gpu)
{
    block& buffer = state_->host_buffers[&gpu];
    if (buffer.get() == nullptr) {
        buffer = state_->host->pools.pool_for(memory_kind::pinned, gpu).acquire(bytes);
    }
    return buffer.get();
}

void trial::write_pattern(const device& gpu, std::byte* to, uint64_t seed)
{
    std::ranges::copy(pattern(seed), host_buffer(gpu));
    copy(gpu, to, host_buffer(gpu));
}

bool trial::holds_pattern(const device& gpu, const std::byte* from, uint64_t seed)
{
    std::memset(host_buffer(gpu), 0, bytes);
    copy(gpu, host_buffer(gpu), from);
    return std::memcmp(host_buffer(gpu), pattern(seed).data(), bytes) == 0;
}

std::vector<std::byte> trial::pattern(uint64_t seed)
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
