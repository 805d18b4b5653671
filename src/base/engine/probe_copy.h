// Moves known data through engines and waits for it, so it is not for a worker's progress. Drivers
// report success for copies that deliver garbage: a path is tried this way before user data takes
// it.
#pragma once

#include "base/engine/engines.h"
#include "base/memory/dmabuf_imports.h"
#include "base/memory/own_buffer.h"
#include "base/memory/pool.h"

namespace ucxze
{

struct probe_resources : engine_resources {
    memtype_cache& memory;
    dmabuf_exports& exports;
    dmabuf_imports& imports;
    pool_manager& pools;
};

class probe_copy
{
public:
    static constexpr size_t bytes = 64 << 10;

    explicit probe_copy(const probe_resources& shared);
    probe_copy(const probe_copy&) = delete;
    probe_copy& operator=(const probe_copy&) = delete;
    ~probe_copy();

    // For as long as one of its copies may run, which is for ever after a hang.
    template <typename Resource>
    std::shared_ptr<Resource> keep(std::shared_ptr<Resource> used)
    {
        state_->kept.push_back(used);
        return used;
    }
    // Keeps a view of it, and returns the address of the allocation in that.
    std::byte* open(const dmabuf& exported, const device* gpu);

    // Each of these copies `bytes` on an engine of `gpu`, and throws if that fails or hangs.
    void copy(const device& gpu, std::byte* to, const std::byte* from);
    void write_pattern(const device& gpu, std::byte* to, uint64_t seed);
    bool holds_pattern(const device& gpu, const std::byte* from, uint64_t seed);

    // Throws too if the application keeps the compute engine busy.
    void launch(const device& gpu, const kernel_launch& work);

    static std::vector<std::byte> pattern(uint64_t seed);

private:
    struct state {
        explicit state(const engine_resources& shared) : queues(transport::copy, shared, 0) {}

        std::vector<std::shared_ptr<const resource>> kept;
        std::map<const device*, block> host_buffers;
        command current;
        engines queues;
    };

    void run(engine_id engine, const engine_work& work);
    std::byte* host_buffer(const device& gpu);

    const probe_resources shared_;
    std::unique_ptr<state> state_;
};

} // namespace ucxze
