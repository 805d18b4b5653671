// The stages that a transfer passes once it may start: the wait for a peer's memory, a relay, the
// care of shared memory, and the mover. Most skip all but the last. It belongs to one interface,
// whose lock covers it.
#pragma once

#include "base/transfer/relayed_transfers.h"

namespace ucxze
{

class transfer_path
{
public:
    transfer_path(transport user, const transfer_resources& shared, size_t most_batches);

    // See `mover` for these.
    bool map_for_cpu(transfer& job) { return mover_.map_for_cpu(job); }
    bool start(transfer& job, bool use_mapping);
    void begin_call() { mover_.begin_call(); }
    void submit_gathered() { mover_.submit_gathered(); }
    void advance(urgency slowest);

    // Some transfer will not go any further by itself.
    bool needs_progress() const
    {
        return mover_.has_unsubmitted() || relayed_.is_busy() || !pending_.empty();
    }
    bool is_overdue() const { return mover_.is_overdue() || relayed_.is_overdue(); }

private:
    void start_resolved();

    mover mover_;
    migrating_transfers migrating_{mover_};
    relayed_transfers relayed_;
    fifo<transfer> pending_;
};

} // namespace ucxze
