#include "base/transfer/op_queues.h"

#include "base/util/log.h"

#include <algorithm>

namespace ucxze
{
namespace
{

bool overlap(const buffer& a, size_t a_bytes, const buffer& b, size_t b_bytes)
{
    // One that is pending has no address yet.
    return a.pending != nullptr || b.pending != nullptr ||
           (a.address < b.address + b_bytes && b.address < a.address + a_bytes);
}

bool conflict(const copy_request& a, const copy_request& b)
{
    return overlap(a.to, a.bytes, b.to, b.bytes) || overlap(a.to, a.bytes, b.from, b.bytes) ||
           overlap(a.from, a.bytes, b.to, b.bytes);
}

} // namespace

ep_queue& op_queues::open(std::string peer)
{
    ep_queue& opened = ep_queues_.emplace_front();
    opened.peer = std::move(peer);
    opened.position = ep_queues_.begin();
    return opened;
}

void op_queues::close(ep_queue& closing)
{
    closing.is_closed = true;
    erase_if_done(closing);
}

void op_queues::erase_if_done(ep_queue& closing)
{
    if (!closing.is_closed || closing.live_operations > 0) {
        return;
    }
    if (closing.has_silent_failure) {
        orphaned_failure_ = closing.failure;
    }
    ep_queues_.erase(closing.position);
}

operation& op_queues::make(ep_queue* on, completion on_end)
{
    operation& made = operations_.take();
    made.on = on;
    made.on_end = on_end;
    made.status = UCS_OK;
    made.sequence = next_sequence_++;
    made.bytes = 0;
    made.is_blocking = false;
    if (on != nullptr) {
        ++on->live_operations;
    }
    ++live_operations_;
    return made;
}

operation& op_queues::make_copy(ep_queue& on, completion on_end)
{
    operation& copy = make(&on, on_end);
    copy.peer = &on.peer;
    copy.ep_fence = on.fence;
    copy.all_fence = all_.fence;
    return copy;
}

void op_queues::recycle(operation& done)
{
    ucs_assert(live_operations_ > 0);
    if (done.on != nullptr) {
        --done.on->live_operations;
        erase_if_done(*done.on);
    }
    operations_.give_back(done);
    --live_operations_;
}

bool op_queues::order_after_overlaps(operation& copy)
{
    constexpr unsigned most_compared = 256;
    const ucs_list_link_t& head = copy.on->outstanding;
    unsigned compared = 0;
    for (const ucs_list_link_t* earlier = head.prev; earlier != &head; earlier = earlier->prev) {
        if (conflict(copy, operation::at(earlier))) {
            copy.ep_fence = std::max(copy.ep_fence, operation::at(earlier).sequence + 1);
            break;
        }
        if (++compared == most_compared) {
            return false;
        }
    }
    return true;
}

void op_queues::add_outstanding(operation& copy, bool is_held)
{
    ep_queue& on = *copy.on;
    ucs_list_add_tail(&on.outstanding, &copy.in_ep);
    ucs_list_add_tail(&all_.outstanding, &copy.in_all);
    if (is_held) {
        if (on.held.empty()) {
            holding_.push_back(&on);
        }
        on.held.push(copy);
    }
}

operation* op_queues::take_released()
{
    const auto on = std::ranges::find_if(
        holding_, [this](const ep_queue* each) { return may_start(each->held.front()); });
    if (on == holding_.end()) {
        return nullptr;
    }
    operation& copy = (*on)->held.pop();
    if ((*on)->held.empty()) {
        holding_.erase(on);
    }
    return &copy;
}

void op_queues::end(operation& copy)
{
    ep_queue& on = *copy.on;
    ucs_list_del(&copy.in_ep);
    ucs_list_del(&copy.in_all);
    if (copy.status != UCS_OK && !copy.is_blocking) {
        record_failure(copy);
    }
    if (copy.on_end) {
        ++on.undelivered;
        to_deliver_.push(copy);
    }
    release_flushes(on);
    release_flushes(all_);
    if (!copy.on_end && !copy.is_blocking) {
        recycle(copy);
    }
}

void op_queues::record_failure(const operation& copy)
{
    ep_queue& on = *copy.on;
    bool is_flushed = false;
    for (const op_order* order : {static_cast<op_order*>(&on), &all_}) {
        order->flushes.for_each([&](operation& flush) {
            if (flush.sequence > copy.sequence) {
                flush.status = copy.status;
                is_flushed = true;
            }
        });
    }
    on.failure = copy.status;
    on.undelivered_failures += copy.on_end ? 1 : 0;
    on.has_silent_failure |= !copy.on_end && !is_flushed;
    has_failure_ = true;
}

ucs_status_t op_queues::take_failure(ep_queue* on)
{
    ucs_status_t status = UCS_OK;
    const auto take = [&status](ep_queue& from) {
        if (std::exchange(from.has_silent_failure, false) || from.undelivered_failures > 0) {
            status = from.failure;
        }
    };
    if (on != nullptr) {
        take(*on);
    } else if (has_failure_) {
        status = std::exchange(orphaned_failure_, UCS_OK);
        std::ranges::for_each(ep_queues_, take);
        has_failure_ = status != UCS_OK;
    }
    return status;
}

void op_queues::release_flushes(op_order& order)
{
    while (!order.flushes.empty() && order.has_none_before(order.flushes.front().sequence)) {
        operation& flush = order.flushes.pop();
        if (flush.on != nullptr) {
            ++flush.on->undelivered;
        }
        to_deliver_.push(flush);
    }
}

ucs_status_t op_queues::flush(ep_queue* on, completion on_end)
{
    op_order& order = order_of(on);
    if (order.is_empty() && (on != nullptr ? on->undelivered : undelivered()) == 0) {
        return take_failure(on);
    }
    if (on_end) {
        operation& flush = make(on, on_end);
        flush.status = take_failure(on);
        order.flushes.push(flush);
        release_flushes(order);
    }
    return UCS_INPROGRESS;
}

op_queues::ended op_queues::take_ended()
{
    operation& done = to_deliver_.pop();
    const ended taken{done.on_end, done.status};
    if (done.on != nullptr) {
        --done.on->undelivered;
        done.on->undelivered_failures -= done.status != UCS_OK && done.bytes > 0 ? 1 : 0;
    }
    recycle(done);
    return taken;
}

} // namespace ucxze
