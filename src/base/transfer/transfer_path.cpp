#include "base/transfer/transfer_path.h"

namespace ucxze
{

transfer_path::transfer_path(transport user, const transfer_resources& shared, size_t most_batches)
    : mover_(user, shared, most_batches),
      relayed_(migrating_, shared.stats, from_seconds(shared.config.timeout))
{
}

bool transfer_path::start(transfer& job, bool use_mapping)
{
    if (job.from.pending == nullptr && job.to.pending == nullptr) {
        return relayed_.start(job, use_mapping);
    }
    pending_.push(job);
    return false;
}

void transfer_path::advance(urgency slowest)
{
    if (!pending_.empty()) {
        start_resolved();
    }
    mover_.advance(slowest);
    migrating_.advance();
    relayed_.advance();
}

void transfer_path::start_resolved()
{
    for (size_t count = pending_.size(); count > 0; --count) {
        transfer& job = pending_.pop();
        buffer& side = job.from.pending != nullptr ? job.from : job.to;
        const std::shared_ptr<const resource> kept = side.lease; // resolving replaces it
        const std::optional<driver_result> result = side.pending->resolve(side, job.bytes);
        if (!result) {
            pending_.push(job);
            continue;
        }
        job.result = *result;
        job.way.runs_on = side.where().owner;
        if (result->failed() || relayed_.start(job, false)) {
            job.when_done->push(job);
        }
    }
}

} // namespace ucxze
