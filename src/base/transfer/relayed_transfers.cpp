#include "base/transfer/relayed_transfers.h"

#include "base/util/log.h"

#include <algorithm>

namespace ucxze
{
namespace
{

direction direction_of(const transfer& job)
{
    return job.to.through != nullptr ? direction::put : direction::get;
}

relay& relay_of(transfer& job)
{
    return *job.remote(direction_of(job)).through;
}

} // namespace

bool relayed_transfers::start(transfer& job, bool use_mapping)
{
    if (job.from.through == nullptr && job.to.through == nullptr) {
        return next_.start(job, use_mapping);
    }
    stats_.count(counter_id::relays);
    job.reset_progress();
    job.way.runs_on = job.remote(direction_of(job)).where().owner;
    auto queue = std::ranges::find_if(
        waiting_, [&job](const auto& entry) { return entry.first == &relay_of(job); });
    if (queue == waiting_.end()) {
        while (job.bytes_issued < job.bytes && start_part(job)) {
        }
        if (job.bytes_issued == job.bytes) {
            return false;
        }
        queue = waiting_.insert(queue, {&relay_of(job), {}});
    }
    queue->second.push(job);
    return false;
}

void relayed_transfers::move_on()
{
    poll_peers();
    while (!copied_.empty()) {
        auto& piece = static_cast<part&>(copied_.pop());
        if (direction_of(*piece.whole) == direction::put && !piece.result.failed()) {
            ask_peer(piece);
        } else {
            end_part(piece, piece.result);
        }
    }
    for (auto& [through, queue] : waiting_) {
        while (!queue.empty() && start_part(queue.front())) {
            if (queue.front().bytes_issued == queue.front().bytes) {
                queue.pop();
            }
        }
    }
    std::erase_if(waiting_, [](const auto& entry) { return entry.second.empty(); });
}

// False if the window is full.
bool relayed_transfers::start_part(transfer& job)
{
    const std::optional<relay::slot> slot = relay_of(job).reserve(job.bytes - job.bytes_issued);
    if (!slot) {
        return false;
    }
    const direction way = direction_of(job);
    part& piece = parts_.take();
    piece.whole = &job;
    piece.slot = *slot;
    piece.cut_from(job, job.bytes_issued, slot->bytes, copied_);
    piece.peers_side = std::exchange(piece.remote(way), {});
    relay_of(job).describe(piece.remote(way), *slot);
    job.bytes_issued += slot->bytes;
    ++job.pieces_out;
    way == direction::put ? copy_locally(piece) : ask_peer(piece);
    return true;
}

void relayed_transfers::copy_locally(part& piece)
{
    if (next_.start(piece, false)) {
        copied_.push(piece);
    }
}

void relayed_transfers::ask_peer(part& piece)
{
    if (with_peer_.empty()) {
        last_answer_ = steady::now();
    }
    piece.peers_side.through->request(piece.slot, direction_of(*piece.whole), piece.peers_side);
    with_peer_.push_back(&piece);
}

void relayed_transfers::poll_peers()
{
    const size_t answered = std::erase_if(with_peer_, [this](part* piece) {
        const std::optional<driver_result> result = piece->peers_side.through->outcome(piece->slot);
        if (result && direction_of(*piece->whole) == direction::get && !result->failed()) {
            copy_locally(*piece);
        } else if (result) {
            end_part(*piece, *result);
        }
        return result.has_value();
    });
    if (answered > 0 || with_peer_.empty()) {
        last_answer_ = steady::now();
        is_overdue_ = false;
    } else if (steady::now() - last_answer_ > timeout_ && !std::exchange(is_overdue_, true)) {
        const transfer& oldest = *with_peer_.front()->whole;
        ucs_warn("ze_ipc: a copy of %zu bytes is overdue: %s has to take part in it, and is paused "
                 "or its GPU hangs; still waiting (see UCX_ZE_TIMEOUT)",
                 oldest.bytes, oldest.peer->c_str());
    }
}

void relayed_transfers::end_part(part& piece, driver_result result)
{
    transfer& job = *piece.whole;
    piece.peers_side.through->release(piece.slot);
    piece.peers_side = {};
    piece.release_buffers();
    parts_.give_back(piece);
    if (result.failed() && !job.result.failed()) {
        job.result = result;
    }
    if (--job.pieces_out == 0 && job.bytes_issued == job.bytes) {
        job.when_done->push(job);
    }
}

} // namespace ucxze
