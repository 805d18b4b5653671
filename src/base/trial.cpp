#include "base/trial.h"

#include "base/hash.h"
#include "base/runtime.h"

#include <algorithm>
#include <cstring>
#include <thread>

namespace ucxze
{
namespace
{

struct kept_block : resource {
    explicit kept_block(block taken) : memory(std::move(taken)) {}
    block memory;
};

} // namespace

struct trial::state {
    std::shared_ptr<runtime> host;
    std::vector<std::shared_ptr<const resource>> kept;
    std::map<const device*, block> host_buffers;
    engine_copy current;
    std::map<const device*, lane> lanes;
};

trial::trial(runtime& host) : state_(std::make_unique<state>())
{
    state_->host = host.shared_from_this();
}

trial::~trial()
{
    if (!std::ranges::all_of(state_->lanes,
                             [](const auto& entry) { return entry.second.is_idle(); })) {
        abandon(std::move(state_));
    }
}

trial::buffer trial::allocate(const device& gpu)
{
    constexpr size_t above_driver_pools = 4 << 20;
    std::shared_ptr<kept_block> made;
    try {
        pool& source = state_->host->pools.pool_for(memory_kind::device, gpu);
        made = std::make_shared<kept_block>(source.acquire(above_driver_pools));
    } catch (const driver_error&) {
        made =
            std::make_shared<kept_block>(block(allocate_memory(memory_kind::device, gpu, bytes)));
    }
    keep(made);
    return {state_->host->memory.verify(reinterpret_cast<uintptr_t>(made->memory.get())), made};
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
    lane& engine = state_->lanes.try_emplace(&gpu, engine_id{&gpu, way.engine(), 0}, 0, host.stats)
                       .first->second;
    check(persist([&] {
        lane::copies returned;
        state_->current = {.to = to, .from = from, .bytes = bytes, .result = {}};
        for (engine.post(state_->current, returned); returned.empty(); engine.advance(returned)) {
            if (engine.stalled_for() > from_seconds(host.config.timeout)) {
                throw error(UCS_ERR_TIMED_OUT, "a test copy on " + gpu.label() + " did not finish");
            }
            std::this_thread::yield();
        }
        return state_->current.result;
    }));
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
    // Constant stretches, which compress, alternate with noise, which shows a wrong offset.
    constexpr size_t stretch = 2048;
    std::vector<std::byte> data(bytes);
    for (size_t offset = 0; offset < bytes; offset += sizeof(uint64_t)) {
        const uint64_t word = mix(seed, offset / stretch % 2 == 0 ? 0 : offset);
        std::memcpy(&data[offset], &word, sizeof(word));
    }
    return data;
}

} // namespace ucxze
