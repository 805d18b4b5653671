#include "base/transfer/mover.h"

#include "base/engine/cpu_copy.h"
#include "base/util/log.h"

#include <algorithm>
#include <cstring>

namespace ucxze
{
namespace
{

void copy_mapped(const transfer& job)
{
    if (job.from.mapped == nullptr) {
        write_streaming(job.to.mapped, job.from.address, job.bytes);
    } else if (job.to.mapped == nullptr) {
        read_streaming(job.to.address, job.from.mapped, job.bytes);
    } else {
        std::byte line[256];
        for (size_t done = 0; done < job.bytes; done += sizeof(line)) {
            const size_t length = std::min(sizeof(line), job.bytes - done);
            read_streaming(line, job.from.mapped + done, length);
            write_streaming(job.to.mapped + done, line, length);
        }
    }
}

} // namespace

mover::mover(transport user, const transfer_resources& shared, size_t most_batches)
    : shared_(shared), counts_(shared.stats.take_share(user)), mappings_(shared.mappings),
      pools_(shared.gpus.devices().size()), engines_(user, shared, most_batches)
{
}

mover::~mover()
{
    shared_.stats.return_share(counts_);
}

bool mover::map_for_cpu(transfer& job)
{
    if (job.row_bytes != 0 ||
        !suits_cpu_map(job.from.where(), job.to.where(), job.bytes, shared_.config)) {
        return false;
    }
    for (buffer* side : {&job.from, &job.to}) {
        if (side->where().kind != memory_kind::device || side->mapped != nullptr) {
            continue;
        }
        if (!side->memory.shareable || shared_.probed.ask_can_map(*side->where().owner) != true) {
            return false;
        }
        local_mapping mapping = mappings_.find(side->memory, nullptr);
        if (!mapping) {
            return false;
        }
        side->mapped = mapping.translate(side->memory, side->address);
        side->keep = std::move(mapping.object);
    }
    return true;
}

bool mover::start(transfer& job, bool use_mapping)
{
    job.reset_progress();
    rows_at from{job.from.address, job.from.pitch, job.from.kernel_base};
    rows_at to{job.to.address, job.to.pitch, job.to.kernel_base};
    route_facts facts{.cpu_mapped = use_mapping};
    if (!use_mapping) {
        pin_if_registered(job, job.from, job.to);
        pin_if_registered(job, job.to, job.from);
        if (crosses_cards(job.from.where(), job.to.where()) &&
            !reach_other_card(job, facts, from, to)) {
            awaiting_probe_.push(job);
            return false;
        }
    }
    job.way = choose_route(job.from.where(), job.to.where(), job.bytes, facts, shared_.config);
    if (ucs_log_is_enabled(UCS_LOG_LEVEL_DEBUG)) {
        log_route(job);
    }
    if (job.bytes_to_count > 0) {
        counts_.add(job.way.kind, job.bytes_to_count);
    }
    switch (job.way.kind) {
    case route_kind::host:
        copy_rows(to, from, job.bytes, job.row_bytes, std::memmove);
        return true;
    case route_kind::mapped:
        copy_mapped(job);
        return true;
    case route_kind::staged:
        start_staged(job);
        break;
    default:
        start_direct(job, from, to);
    }
    collect();
    return false;
}

void mover::pin_if_registered(const transfer& job, buffer& side, const buffer& other)
{
    if (side.where().kind != memory_kind::pageable || !other.where().on_gpu()) {
        return;
    }
    const size_t bytes = job.span(side);
    if (bytes <= pins::largest_staged) {
        return;
    }
    // No kernel can take a pin, so rows that are worth one go through staging blocks.
    if (job.row_bytes != 0 && other.kernel_base != nullptr) {
        const route way = choose_route(other.where(), place::pinned_for(*other.where().driver), 0,
                                       {}, shared_.config);
        if (engines_.is_worth_a_launch(*way.runs_on, cost_of(way, shared_.config), job.bytes,
                                       job.bytes / job.row_bytes)) {
            return;
        }
    }
    side.keep = shared_.pinned.hold(reinterpret_cast<uintptr_t>(side.address), bytes,
                                    *other.where().driver);
    if (side.keep) {
        side.memory.where = place::pinned_for(*other.where().driver);
    }
}

// Sets the facts and, if the engine can reach the far card, replaces that address with one that it
// may use. False if the transfer should wait for a probe.
bool mover::reach_other_card(transfer& job, route_facts& facts, rows_at& from, rows_at& to)
{
    // A probe takes less time than staging a large copy would. A caller that blocks never waits.
    const auto without_probe = [&] {
        facts.why_no_reach = "a probe of the cards is under way";
        return job.is_blocking;
    };
    for (buffer* side : {&job.from, &job.to}) {
        allocation& memory = side->memory;
        if (memory.shareable && !side->is_import && !memory.is_never_compressed()) {
            const auto found = shared_.probed.ask_compression(*memory.where.owner);
            if (!found) {
                return without_probe();
            }
            memory.where.may_be_compressed = found != compression::none;
        }
    }
    const device& gpu = engine_device(job.from.where(), job.to.where());
    const bool source_is_far = job.to.where().owner == &gpu;
    buffer& far = source_is_far ? job.from : job.to;
    if (!far.is_import && !far.memory.shareable) {
        facts.why_no_reach = "no one dma-buf holds the buffer on the other card";
        // For shared memory, staging is the route rather than a fallback.
        if (far.where().kind == memory_kind::device) {
            shared_.stats.fall_back(
                counter_id::fallback_peer,
                "ucx-ze: a copy to another card is staged through the host: its buffer there is "
                "not one allocation on one tile; copy each virtual mapping by itself, or set "
                "ZE_FLAT_DEVICE_HIERARCHY=FLAT");
        }
        return true;
    }
    // Before compression, so that the lack of peer access is reported: it turns compression on.
    if (const auto reaches = shared_.probed.ask_reaches(gpu, *far.where().owner); reaches != true) {
        return reaches.has_value() || without_probe();
    }
    if (far.where().may_be_compressed) {
        facts.why_no_reach = "the buffer on the other card may be compressed";
        return true;
    }
    if (!far.is_import) {
        local_mapping near = mappings_.find(far.memory, &gpu);
        if (!near) {
            facts.why_no_reach = "the buffer on the other card could not be imported";
            return true;
        }
        (source_is_far ? from : to) =
            rows_at{near.translate(far.memory, far.address), far.pitch, near.object->base};
        far.keep = std::move(near.object);
    }
    facts.peers_reach = true;
    return true;
}

// Each time at level trace; at level debug, unless the last was as good as the same.
void mover::log_route(const transfer& job)
{
    const bool is_new = last_logged_.from != job.from.memory.base ||
                        last_logged_.to != job.to.memory.base ||
                        last_logged_.reason != job.way.reason;
    last_logged_ = {job.from.memory.base, job.to.memory.base, job.way.reason};
    if (!is_new && !ucs_log_is_enabled(UCS_LOG_LEVEL_TRACE)) {
        return;
    }
    ucs_debug("ucx-ze: %zu bytes from %s memory at %p to %s memory at %p take the route '%s': %s",
              job.bytes, job.from.where().text().c_str(), static_cast<void*>(job.from.address),
              job.to.where().text().c_str(), static_cast<void*>(job.to.address),
              name_of(job.way.kind), job.way.reason);
}

void mover::post_piece(piece& part, rows_at to, rows_at from, const route& way, unsigned queue,
                       const route_cost& cost)
{
    if (const size_t width = part.whole->row_bytes; width == 0) {
        part.work = plain_copy{to.address, from.address, part.length};
    } else {
        part.work = region_copy{to.address,
                                from.address,
                                static_cast<uint32_t>(width),
                                static_cast<uint32_t>(part.length / width),
                                static_cast<uint32_t>(to.pitch),
                                static_cast<uint32_t>(from.pitch)};
    }
    // The chunks of a large copy are no burst of small ones, and stay off the compute engine.
    const bool is_chunk = part.whole->row_bytes == 0 && part.length < part.whole->bytes;
    part.to_allocation = is_chunk ? nullptr : to.kernel_base;
    part.from_allocation = from.kernel_base;
    part.engine = {way.runs_on, way.engine(), queue};
    part.link = way.link;
    part.pace = part.whole->pace;
    part.peer = part.whole->peer;
    part.operation_bytes = part.whole->bytes;
    engines_.post(part, cost);
}

mover::piece& mover::new_piece(transfer& job, size_t offset, size_t length)
{
    piece& part = pieces_.take();
    part.whole = &job;
    part.doing = step::direct;
    part.offset = offset;
    part.length = length;
    part.result = {};
    job.bytes_issued += length;
    ++job.pieces_out;
    return part;
}

void mover::start_direct(transfer& job, rows_at from, rows_at to)
{
    // Small: the engine is through with it in less time than an empty copy alone would take.
    const route_cost cost = cost_of(job.way, shared_.config);
    const bool is_small =
        static_cast<double>(job.bytes) <= (cost.overhead + cost.latency) * cost.bandwidth;
    job.pace = job.is_blocking ? urgency::blocking : is_small ? urgency::small : urgency::bulk;

    // Each direction takes half of the link engines.
    const unsigned queues =
        job.way.kind == route_kind::link ? job.way.runs_on->group(engine_kind::link)->queues : 1;
    const unsigned ways = std::max(queues / 2, 1U);
    unsigned index = job.way.link == link_class::from_device ? queues - ways : 0;
    constexpr size_t page = 4096;
    const size_t share =
        ways == 1 || job.row_bytes != 0 ? job.bytes : (job.bytes / ways + page) & ~(page - 1);
    for (size_t offset = 0; offset < job.bytes; offset += share) {
        piece& part = new_piece(job, offset, std::min(share, job.bytes - offset));
        post_piece(part, to, from, job.way, index++, cost);
        to.address += part.length;
        from.address += part.length;
    }
}

void mover::submit_gathered()
{
    engines_.submit_gathered();
    collect();
}

void mover::advance(urgency slowest)
{
    for (size_t count = awaiting_probe_.size(); count > 0; --count) {
        if (transfer& job = awaiting_probe_.pop(); start(job, false)) {
            job.when_done->push(job);
        }
    }
    engines_.advance(slowest);
    while (!with_threads_.empty() &&
           with_threads_.front().is_cpu_done.load(std::memory_order_acquire)) {
        end_cpu_step(with_threads_.pop());
    }
    collect();
    for (size_t pace = 0; pace <= static_cast<size_t>(slowest); ++pace) {
        staging_queue& queue = staging_[pace];
        if (!queue.waiting.empty() || !queue.for_cpu.empty()) {
            feed(queue);
            run_cpu_steps(queue);
            collect();
        }
    }
}

void mover::collect()
{
    while (copy_batcher::copy* returned = engines_.take_finished()) {
        auto& part = static_cast<piece&>(*returned);
        if (part.doing == step::download && !part.result.failed()) {
            begin_cpu_step(part);
        } else {
            retire(part);
        }
    }
}

void mover::retire(piece& part)
{
    transfer& job = *part.whole;
    if (part.result.failed() && !job.result.failed()) {
        job.result = part.result;
    }
    if (part.doing != step::direct) {
        queue_of(job).bytes_out -= std::max(part.length, pool::block_sizes.front());
        part.downloaded = {};
        part.to_upload = {};
    }
    pieces_.give_back(part);
    --job.pieces_out;
    finish_if_done(job);
}

void mover::finish_if_done(transfer& job)
{
    if (job.pieces_out > 0 || job.bytes_issued < job.bytes) {
        return;
    }
    if (!job.result.failed() || job.way.kind == route_kind::staged ||
        job.result.status() == UCS_ERR_NO_DEVICE ||
        !crosses_cards(job.from.where(), job.to.where())) {
        job.when_done->push(job);
        return;
    }
    shared_.stats.fall_back(counter_id::fallback_peer,
                            format("ucx-ze: a copy from %s to %s is staged through the host: %s; "
                                   "ucx_ze_info --check tests the pair",
                                   job.from.where().owner->label().c_str(),
                                   job.to.where().owner->label().c_str(),
                                   job.result.text().c_str()));
    job.result = {};
    job.bytes_issued = 0;
    job.way.kind = route_kind::staged;
    start_staged(job);
}

} // namespace ucxze
