// Chooses a transfer's route and carries it out, in no particular order with any other. It
// belongs to one interface, whose lock covers it.
#pragma once

#include "base/engine/probes.h"
#include "base/kernel/copy_batcher.h"
#include "base/memory/local_mappings.h"
#include "base/memory/pins.h"
#include "base/transfer/transfer.h"
#include "base/util/timer.h"

namespace ucxze
{

// What every mover of a process shares.
struct transfer_resources : batcher_resources {
    const node& gpus;
    local_mappings& mappings;
    pins& pinned;
    probes& probed;
    // One core copies at a fraction of PCIe's speed, so large pageable buffers are staged by
    // several.
    service_threads& copy_threads;
    timer_thread& timers;
};

class mover
{
public:
    mover(transport user, const transfer_resources& shared, size_t most_batches);
    mover(const mover&) = delete;
    mover& operator=(const mover&) = delete;
    ~mover();

    // Gives both buffers their CPU address if the transfer should take the mapped route.
    bool map_for_cpu(transfer& job);

    // True if the transfer is done already. Otherwise it shows in its `when_done`, now or later.
    bool start(transfer& job, bool use_mapping);
    void submit_gathered();
    // Spends a bounded time on markers and CPU copies. Leaves alone what is slower than
    // `slowest`.
    void advance(urgency slowest);

    // See `engines` for these.
    void begin_call() { engines_.begin_call(); }
    bool has_unsubmitted() const { return engines_.has_unsubmitted() || !awaiting_probe_.empty(); }
    bool is_idle() const { return engines_.is_idle(); }
    bool is_overdue() const { return engines_.is_overdue(); }

private:
    // A staged piece takes those of these steps that its buffers need, in this order.
    enum class step : uint8_t { direct, download, cpu, upload };

    struct rows_at {
        std::byte* address;
        size_t pitch;
        const std::byte* kernel_base = nullptr;
    };

    struct piece : copy_batcher::copy {
        transfer* whole = nullptr;
        step doing = step::direct;
        size_t offset = 0;
        size_t length = 0;
        block downloaded;
        block to_upload;
        rows_at cpu_to{};
        rows_at cpu_from{};
        std::atomic<bool> is_cpu_done{false};
    };

    struct staging_queue {
        fifo<transfer> waiting; // for room in the window
        fifo<piece> for_cpu;    // for this thread's time
        size_t bytes_out = 0;
    };

    void pin_if_registered(const transfer& job, buffer& side, const buffer& other);
    bool reach_other_card(transfer& job, route_facts& facts, rows_at& from, rows_at& to);
    void log_route(const transfer& job);
    void start_direct(transfer& job, rows_at from, rows_at to);
    void start_staged(transfer& job);
    void post_piece(piece& part, rows_at to, rows_at from, const route& way, unsigned queue,
                    const route_cost& cost);
    piece& new_piece(transfer& job, size_t offset, size_t length);

    static rows_at within(const piece& part, const buffer& side);
    static rows_at within(const piece& part, const block& staging);
    // Calls copy(to, from, bytes) for each row, or once.
    template <typename Copy>
    static void copy_rows(rows_at to, rows_at from, size_t bytes, size_t row_bytes, Copy copy)
    {
        const size_t width = row_bytes != 0 ? row_bytes : bytes;
        for (size_t row = 0; row * width < bytes; ++row) {
            copy(to.address + row * to.pitch, from.address + row * from.pitch, width);
        }
    }

    void feed(staging_queue& queue);
    void stage_next(transfer& job, staging_queue& queue);
    void do_without_staging(transfer& job, const driver_error& failure);
    void post_step(piece& part, step next, const device& gpu, rows_at to, rows_at from);
    void begin_cpu_step(piece& part);
    void end_cpu_step(piece& part);
    void run_cpu_steps(staging_queue& queue);

    void collect();
    void retire(piece& part);
    void finish_if_done(transfer& job);
    pool& staging_pool(const device& gpu);
    staging_queue& queue_of(const transfer& job) { return staging_[static_cast<size_t>(job.pace)]; }

    const transfer_resources shared_;
    route_counts& counts_;
    mapping_cache mappings_;
    std::vector<pool*> pools_;
    recycler<piece> pieces_;
    std::array<staging_queue, urgency_count> staging_;
    fifo<piece> with_threads_;
    fifo<transfer> awaiting_probe_;
    struct {
        uintptr_t from, to;
        const char* reason;
    } last_logged_{};
    copy_batcher engines_;
};

} // namespace ucxze
