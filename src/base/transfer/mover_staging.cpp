// The staged route: a pipeline of chunks through pinned blocks on the device's NUMA node.
#include "base/transfer/mover.h"

#include "base/engine/cpu_copy.h"

#include <algorithm>
#include <cstring>

namespace ucxze
{
namespace
{

constexpr size_t small_limit = 64 << 10;
constexpr size_t least_for_threads = 1 << 20;

// Staging memory that one queue has in use at most: deep enough to keep the threads and an engine
// busy.
constexpr size_t window = 12 << 20;

// What one call of progress copies at most on its caller's thread.
constexpr size_t cpu_share = 1 << 20;

// Several chunks to a transfer, so that its steps overlap, but each worth a submission.
size_t chunk_size(size_t bytes)
{
    return bytes <= size_t{8} << 20 ? 256 << 10 : 1 << 20;
}

// Two devices of one driver can share a block; anything else needs the CPU in between.
bool needs_cpu(const transfer& job)
{
    const place& from = job.from.where();
    const place& to = job.to.where();
    return !from.on_gpu() || !to.on_gpu() || from.driver != to.driver;
}

bool has_left_host(const buffer& side)
{
    return side.may_leave_host && !is_readable(side.address);
}

} // namespace

mover::rows_at mover::within(const piece& part, const buffer& side)
{
    return {side.address + part.whole->distance(side, part.offset), side.pitch, side.kernel_base};
}

mover::rows_at mover::within(const piece& part, const block& staging)
{
    return {staging.get(), part.whole->row_bytes, staging.allocation()};
}

pool& mover::staging_pool(const device& gpu)
{
    pool*& known = pools_[gpu.index];
    if (known == nullptr) {
        known = &shared_.pools.pool_for(memory_kind::pinned, gpu);
    }
    return *known;
}

void mover::start_staged(transfer& job)
{
    job.pace = job.is_blocking            ? urgency::blocking
               : job.bytes <= small_limit ? urgency::small
                                          : urgency::bulk;
    staging_queue& queue = queue_of(job);
    queue.waiting.push(job);
    feed(queue);
    run_cpu_steps(queue);
}

void mover::feed(staging_queue& queue)
{
    while (!queue.waiting.empty() && queue.bytes_out < window) {
        transfer& job = queue.waiting.front();
        try {
            stage_next(job, queue);
        } catch (const driver_error& failure) {
            if (queue.bytes_out > 0) {
                return; // our own blocks will come back
            }
            do_without_staging(queue.waiting.pop(), failure);
        }
    }
}

void mover::stage_next(transfer& job, staging_queue& queue)
{
    const place& from = job.from.where();
    const place& to = job.to.where();
    const size_t length =
        std::min(job.in_whole_rows(chunk_size(job.bytes)), job.bytes - job.bytes_issued);
    block downloaded = from.on_gpu() ? staging_pool(*from.owner).acquire(length) : block();
    block to_upload =
        to.on_gpu() && needs_cpu(job) ? staging_pool(*to.owner).acquire(length) : block();

    piece& part = new_piece(job, job.bytes_issued, length);
    part.downloaded = std::move(downloaded);
    part.to_upload = std::move(to_upload);
    queue.bytes_out += std::max(length, pool::block_sizes.front());
    if (job.bytes_issued == job.bytes) {
        queue.waiting.pop();
    }
    if (from.on_gpu()) {
        post_step(part, step::download, *from.owner, within(part, part.downloaded),
                  within(part, job.from));
    } else {
        begin_cpu_step(part);
    }
}

// The driver takes pageable memory too, only slowly. Between two cards there is no other way,
// and older drivers pin too little for rows.
void mover::do_without_staging(transfer& job, const driver_error& failure)
{
    if ((job.from.where().on_gpu() && job.to.where().on_gpu()) || job.row_bytes != 0) {
        job.result = failure.result();
        job.bytes_issued = job.bytes;
        finish_if_done(job);
        return;
    }
    shared_.stats.fall_back(
        counter_id::fallback_staging,
        format("ucx-ze: pageable memory goes to the driver unstaged: %s; the host "
               "is short of memory that can be pinned",
               failure.what()));
    piece& part = new_piece(job, job.bytes_issued, job.bytes - job.bytes_issued);
    post_step(part, step::direct, *job.way.runs_on, within(part, job.to), within(part, job.from));
}

void mover::post_step(piece& part, step next, const device& gpu, rows_at to, rows_at from)
{
    const place host = place::pinned_for(*gpu.driver);
    const place memory = place::memory_of(gpu);
    // A chunk is too small for the link engines, so this is one engine's work.
    const route way = next == step::download ? choose_route(memory, host, 0, {}, shared_.config)
                                             : choose_route(host, memory, 0, {}, shared_.config);
    part.doing = next;
    post_piece(part, to, from, way, 0, cost_of(way, shared_.config));
}

void mover::begin_cpu_step(piece& part)
{
    const transfer& job = *part.whole;
    part.doing = step::cpu;
    if (!needs_cpu(job)) {
        end_cpu_step(part);
        return;
    }
    part.cpu_to = job.to.where().on_gpu() ? within(part, part.to_upload) : within(part, job.to);
    part.cpu_from =
        job.from.where().on_gpu() ? within(part, part.downloaded) : within(part, job.from);
    part.is_cpu_done.store(false, std::memory_order_relaxed);
    service_threads::task copy = [&part] {
        if (const size_t width = part.whole->row_bytes; width != 0) {
            copy_rows(part.cpu_to, part.cpu_from, part.length, width, std::memcpy);
        } else {
            write_streaming(part.cpu_to.address, part.cpu_from.address, part.length);
        }
        part.is_cpu_done.store(true, std::memory_order_release);
    };
    // Waking the threads takes as long as copying a chunk, so they need several to gain.
    const bool has_enough = std::max(job.bytes, queue_of(job).bytes_out) >= least_for_threads;
    // The application could move shared memory away under another thread's copy.
    const bool stays = !job.from.may_leave_host && !job.to.may_leave_host;
    if (job.pace == urgency::bulk && has_enough && stays && shared_.copy_threads.try_post(copy)) {
        with_threads_.push(part);
    } else {
        queue_of(job).for_cpu.push(part);
    }
}

void mover::run_cpu_steps(staging_queue& queue)
{
    for (size_t copied = 0; !queue.for_cpu.empty() && copied < cpu_share;) {
        piece& part = queue.for_cpu.pop();
        if (has_left_host(part.whole->from) || has_left_host(part.whole->to)) {
            part.whole->has_left_host = true;
            retire(part);
            continue;
        }
        copy_rows(part.cpu_to, part.cpu_from, part.length, part.whole->row_bytes, std::memcpy);
        copied += part.length;
        end_cpu_step(part);
    }
}

void mover::end_cpu_step(piece& part)
{
    const transfer& job = *part.whole;
    if (!job.to.where().on_gpu()) {
        retire(part);
        return;
    }
    const block& source = needs_cpu(job) ? part.to_upload : part.downloaded;
    post_step(part, step::upload, *job.to.where().owner, within(part, job.to),
              within(part, source));
}

} // namespace ucxze
