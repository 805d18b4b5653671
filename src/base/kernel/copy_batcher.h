// `engines` for copies. Where enough small ones are under way on a device, it gathers them and has
// one kernel make them all; each still comes back by itself. It belongs to one interface, whose
// lock covers it.
#pragma once

#include "base/kernel/copy_list.h"
#include "base/kernel/device_kernels.h"

namespace ucxze
{

struct batcher_resources : engine_resources {
    kernel_modules& modules;
    pool_manager& pools;
};

class copy_batcher
{
    struct batch;

public:
    // A plain or a region copy.
    struct copy : command {
        // Where the allocations of its buffers start. Null for one that no kernel can take.
        const std::byte* to_allocation = nullptr;
        const std::byte* from_allocation = nullptr;

    private:
        friend class copy_batcher;
        batch* part_of = nullptr;
        kernel_estimate estimate{};
        bool is_on_compute = false;
    };

    copy_batcher(transport user, const batcher_resources& shared, size_t most_batches);
    copy_batcher(const copy_batcher&) = delete;
    copy_batcher& operator=(const copy_batcher&) = delete;
    ~copy_batcher();

    // Whether a kernel would make a copy of that shape sooner than an engine, even alone.
    bool is_worth_a_launch(const device& gpu, const route_cost& cost, size_t bytes, size_t rows);
    // `cost` is that of its route.
    void post(copy& work, const route_cost& cost);

    // See `engines` for these.
    void begin_call()
    {
        engines_.begin_call();
        ++call_;
    }
    void submit_gathered();
    void advance(urgency slowest);
    copy* take_finished();
    bool has_unsubmitted() const { return held_count_ > 0 || engines_.has_unsubmitted(); }
    bool is_idle() const { return held_count_ == 0 && engines_.is_idle(); }
    bool is_overdue() const { return engines_.is_overdue(); }

private:
    struct launch : command {
        batch* part_of = nullptr;
        block table;
        copy_list list;
        fifo<copy> carried;
    };

    batch& batch_of(const device& gpu);
    void post_blocking(batch& on, copy& work);
    void hold(batch& on, copy& work);
    copy& take_held(batch& on);
    void submit(batch& on, bool may_wait_for_more);
    static bool is_stalled(batch& on);
    void post_alone(copy& work);
    void post_held_alone(batch& on, bool avoids_compute);
    launch* begin_launch(batch& on);
    void post_launch(launch& made);
    void launch_held(batch& on);
    void collect();
    void end_launch(launch& ended);
    void end(copy& ended);

    const batcher_resources shared_;
    const steady::duration launch_cost_;
    uint64_t call_ = 1;
    std::vector<std::unique_ptr<batch>> batches_; // by device; made on first use
    size_t held_count_ = 0;
    recycler<launch> launches_;
    fifo<copy> finished_;
    engines engines_;
};

} // namespace ucxze
