// Copies through a relay, as a pipeline of slots; all others go straight on. It belongs to one
// interface, whose lock covers it.
#pragma once

#include "base/transfer/migrating_transfers.h"
#include "base/transfer/relay.h"

namespace ucxze
{

class relayed_transfers
{
public:
    relayed_transfers(migrating_transfers& next, counters& stats, steady::duration timeout)
        : next_(next), stats_(stats), timeout_(timeout)
    {
    }

    // As mover::start().
    bool start(transfer& job, bool use_mapping);
    void advance()
    {
        if (is_busy()) {
            move_on();
        }
    }

    bool is_busy() const { return !waiting_.empty() || !with_peer_.empty() || !copied_.empty(); }
    bool is_overdue() const { return is_overdue_; }

private:
    // The copy between a slot and the local buffer.
    struct part : transfer {
        transfer* whole = nullptr;
        relay::slot slot{};
        buffer peers_side;
    };

    void move_on();
    bool start_part(transfer& job);
    void copy_locally(part& piece);
    void ask_peer(part& piece);
    void poll_peers();
    void end_part(part& piece, driver_result result);

    migrating_transfers& next_;
    counters& stats_;
    const steady::duration timeout_;
    recycler<part> parts_;
    std::vector<std::pair<const relay*, fifo<transfer>>> waiting_; // for room in a window
    std::vector<part*> with_peer_;
    fifo<transfer> copied_;
    steady::time_point last_answer_;
    bool is_overdue_ = false;
};

} // namespace ucxze
