// Copies to and from shared memory that the driver migrates; all others go straight to the mover.
// It belongs to one interface, whose lock covers it.
//
// Such an allocation moves as a whole: to the device when a command names it, and back when the CPU
// touches it, with no regard for an engine at work on it. So we copy it where it is, and never move
// it: with the CPU while it is on the host, and with an engine while it is on the device.
#pragma once

#include "base/transfer/mover.h"

namespace ucxze
{

class migrating_transfers
{
public:
    // What engines write in one turn: over PCIe, about as long as a turn of staging takes.
    static constexpr size_t turn_bytes = 2 << 20;

    explicit migrating_transfers(mover& next) : mover_(next) {}

    // As mover::start().
    bool start(transfer& job, bool use_mapping);
    // May wait for an engine to write a bounded number of bytes, and for a bounded time.
    void advance()
    {
        if (!waiting_.empty() || !ended_.empty()) {
            take_turn();
        }
    }

private:
    // A transfer has one at a time.
    struct part : transfer {
        transfer* whole = nullptr;
        uint64_t turn = 0; // in which it began, if an engine writes to the shared memory
    };

    void take_turn();
    bool start_part(transfer& job, size_t most_written);
    void collect();
    bool end_part(part& ended);

    static constexpr steady::duration shortest_wait = std::chrono::milliseconds(1);

    mover& mover_;
    recycler<part> parts_;
    fifo<transfer> waiting_;
    fifo<transfer> ended_;
    uint64_t turn_ = 1;
    size_t bytes_watched_ = 0; // being written in this turn
    steady::duration wait_ = shortest_wait;
};

} // namespace ucxze
