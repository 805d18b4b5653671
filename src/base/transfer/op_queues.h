// The operations of an interface and of each of its endpoints: their order, flushes, fences and
// completions. Engines finish copies in any order, so all ordering is kept here, on the host.
// It makes no driver call and has no lock; the scheduler's covers it.
#pragma once

#include "base/transfer/transfer.h"

#include <ucs/datastruct/list.h>

#include <list>

namespace ucxze
{

// How a host hears that an operation has ended.
struct completion {
    void (*call)(void* argument, ucs_status_t status) = nullptr;
    void* argument = nullptr;

    explicit operator bool() const { return call != nullptr; }
};

struct ep_queue;

// A copy, or a flush, which has no bytes.
struct operation : transfer {
    struct link : ucs_list_link_t {
        operation* owner;
    };
    link in_ep{{}, this};
    link in_all{{}, this};

    ep_queue* on = nullptr;
    completion on_end;
    ucs_status_t status = UCS_OK;
    uint64_t sequence = 0;
    // It starts when no earlier copy than these is outstanding, on its endpoint and on any.
    uint64_t ep_fence = 0;
    uint64_t all_fence = 0;
    bool use_mapping = false;

    static operation& at(const ucs_list_link_t* position)
    {
        return *static_cast<const link*>(position)->owner;
    }
};

// The order within an endpoint, or across all of them.
struct op_order {
    op_order() { ucs_list_head_init(&outstanding); }
    op_order(const op_order&) = delete;
    op_order& operator=(const op_order&) = delete;

    bool is_empty() const { return outstanding.next == &outstanding; }
    bool has_none_before(uint64_t sequence) const
    {
        return is_empty() || operation::at(outstanding.next).sequence >= sequence;
    }

    ucs_list_link_t outstanding; // copies, oldest first
    uint64_t fence = 0;          // copies before this one precede all that are posted from now
    fifo<operation> flushes;
};

struct ep_queue : op_order {
    std::string peer;
    std::list<ep_queue>::iterator position;
    fifo<operation> held;
    size_t live_operations = 0;
    size_t undelivered = 0;
    bool is_closed = false;

    // A flush reports a failure that no completion has reported yet, or ever will.
    ucs_status_t failure = UCS_OK;
    size_t undelivered_failures = 0;
    bool has_silent_failure = false;
};

class op_queues
{
public:
    ep_queue& open(std::string peer);
    // Its outstanding operations still complete.
    void close(ep_queue& closing);

    // A copy lives from here until recycle(), which end() or take_ended() does unless it is
    // blocking.
    operation& make_copy(ep_queue& on, completion on_end);
    void recycle(operation& done);

    // Puts a copy behind any earlier one on its endpoint that it overlaps. False if there are too
    // many to tell.
    static bool order_after_overlaps(operation& copy);
    bool must_hold(const operation& copy) const
    {
        return !copy.on->held.empty() || !may_start(copy);
    }
    // For a copy that did not end within its post.
    void add_outstanding(operation& copy, bool is_held);
    // A held copy that may start now, or null.
    operation* take_released();
    // With its `status` set.
    void end(operation& copy);

    // A null queue stands for all of them.
    ucs_status_t flush(ep_queue* on, completion on_end);
    void fence(ep_queue* on) { order_of(on).fence = next_sequence_; }

    struct ended {
        completion on_end;
        ucs_status_t status;
    };
    // The oldest completion that is due. Needs undelivered() above zero.
    ended take_ended();
    size_t undelivered() const { return to_deliver_.size(); }

    bool has_outstanding() const { return !all_.is_empty(); }
    bool has_operations() const { return live_operations_ > 0; }

private:
    op_order& order_of(ep_queue* on) { return on != nullptr ? *on : all_; }
    bool may_start(const operation& copy) const
    {
        return copy.on->has_none_before(copy.ep_fence) && all_.has_none_before(copy.all_fence);
    }
    operation& make(ep_queue* on, completion on_end);
    void erase_if_done(ep_queue& closing);
    void record_failure(const operation& copy);
    ucs_status_t take_failure(ep_queue* on);
    void release_flushes(op_order& order);

    recycler<operation> operations_;
    uint64_t next_sequence_ = 1;
    size_t live_operations_ = 0;
    op_order all_;
    std::list<ep_queue> ep_queues_;
    std::vector<ep_queue*> holding_; // those with copies held behind a fence
    fifo<operation> to_deliver_;
    bool has_failure_ = false;
    ucs_status_t orphaned_failure_ = UCS_OK; // of a closed endpoint, for the next flush of all
};

} // namespace ucxze
