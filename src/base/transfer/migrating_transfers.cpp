#include "base/transfer/migrating_transfers.h"

#include "base/engine/cpu_copy.h"

#include <algorithm>

namespace ucxze
{
namespace
{

// The driver protects the host's copy while the device has the allocation.
bool is_on_device(const buffer& side)
{
    return side.where().migrates() && !is_readable(side.address);
}

void treat_as_pageable_if_on_host(buffer& side)
{
    if (side.where().migrates() && is_readable(side.address)) {
        side.memory.where = {};
        side.may_leave_host = true;
    }
}

} // namespace

bool migrating_transfers::start(transfer& job, bool use_mapping)
{
    if (!job.migrates()) {
        return mover_.start(job, use_mapping);
    }
    job.reset_progress();
    return start_part(job, 0);
}

// True if that was all, and it is done.
bool migrating_transfers::start_part(transfer& job, size_t most_written)
{
    part& next = parts_.take();
    next.whole = &job;
    next.cut_from(job, job.bytes_issued, job.bytes - job.bytes_issued, ended_);
    treat_as_pageable_if_on_host(next.from);
    treat_as_pageable_if_on_host(next.to);
    next.turn = next.to.where().migrates() ? turn_ : 0;
    if (next.turn != 0) {
        next.bytes = std::min(next.bytes, job.in_whole_rows(most_written));
        bytes_watched_ += next.bytes;
    }
    if (next.bytes == 0) {
        job.bytes_to_count = next.bytes_to_count;
        next.release_buffers();
        parts_.give_back(next);
        waiting_.push(job);
        return false;
    }
    return mover_.start(next, false) && end_part(next);
}

// If the application touches the allocation and launches a kernel on it while an engine writes, the
// write is lost without a trace. So a write counts only if it begins and ends within one call.
void migrating_transfers::take_turn()
{
    collect();
    for (size_t count = waiting_.size(); count > 0 && bytes_watched_ < turn_bytes; --count) {
        if (transfer& job = waiting_.pop(); start_part(job, turn_bytes - bytes_watched_)) {
            job.when_done->push(job);
        }
    }
    if (bytes_watched_ > 0) {
        const steady::time_point start = steady::now();
        while (bytes_watched_ > 0 && steady::now() - start < wait_) {
            mover_.advance(urgency::bulk);
            collect();
        }
        wait_ = std::max(2 * (steady::now() - start), shortest_wait);
    }
    bytes_watched_ = 0;
    ++turn_;
}

void migrating_transfers::collect()
{
    while (!ended_.empty()) {
        auto& ended = static_cast<part&>(ended_.pop());
        if (transfer& job = *ended.whole; end_part(ended)) {
            job.when_done->push(job);
        }
    }
}

// True if its transfer has ended with it.
bool migrating_transfers::end_part(part& ended)
{
    transfer& job = *ended.whole;
    bytes_watched_ -= ended.turn == turn_ ? ended.bytes : 0;
    if (!ended.has_left_host &&
        (ended.turn == 0 || (ended.turn == turn_ && is_on_device(ended.to)))) {
        job.bytes_issued += ended.bytes;
    }
    job.way = ended.way;
    job.result = ended.result;
    ended.release_buffers();
    parts_.give_back(ended);
    if (job.bytes_issued == job.bytes || job.result.failed()) {
        return true;
    }
    waiting_.push(job);
    return false;
}

} // namespace ucxze
