#include "base/scheduler.h"

#include <ucs/debug/log_def.h>

#include <algorithm>
#include <cstdlib>

namespace ucxze
{
namespace
{

bool overlap(const buffer& a, size_t a_bytes, const buffer& b, size_t b_bytes)
{
    return a.address < b.address + b_bytes && b.address < a.address + a_bytes;
}

bool conflict(const copy_request& a, const copy_request& b)
{
    return overlap(a.to, a.bytes, b.to, b.bytes) || overlap(a.to, a.bytes, b.from, b.bytes) ||
           overlap(a.from, a.bytes, b.to, b.bytes);
}

} // namespace

// A copy, or a flush, which has no bytes.
struct scheduler::operation : transfer {
    struct link : ucs_list_link_t {
        operation* owner;
    };
    link in_stream{{}, this};
    link in_all{{}, this};

    stream* on = nullptr;
    uct_completion_t* completion = nullptr;
    ucs_status_t status = UCS_OK;
    uint64_t sequence = 0;
    uint64_t stream_fence = 0;
    uint64_t all_fence = 0;
    bool use_mapping = false;

    static operation& at(const ucs_list_link_t* position)
    {
        return *static_cast<const link*>(position)->owner;
    }

    static bool none_before(const ordering& order, uint64_t sequence)
    {
        return order.outstanding.next == &order.outstanding ||
               at(order.outstanding.next).sequence >= sequence;
    }
};

struct scheduler::stream : ordering {
    std::string peer;
    std::list<stream>::iterator position;
    fifo<operation> held;
    size_t live_operations = 0;
    size_t undelivered = 0;
    bool is_closed = false;

    // A flush reports a failure that no callback has reported yet, or ever will.
    ucs_status_t failure = UCS_OK;
    size_t undelivered_failures = 0;
    bool has_silent_failure = false;
};

scheduler::scheduler(transport user, std::shared_ptr<runtime> host, size_t most_batches)
    : user_(user), host_(std::move(host)), mover_(user, *host_, most_batches),
      relayed_(migrating_, host_->stats, from_seconds(host_->config.timeout))
{
    // Here, where a failure can be reported: once a copy is admitted, nothing may throw.
    timer_.emplace([this] { keep_moving(); });
}

scheduler::~scheduler() = default;

scheduler::stream& scheduler::open_stream(std::string peer)
{
    const std::lock_guard lock(mutex_);
    stream& opened = streams_.emplace_front();
    opened.peer = std::move(peer);
    opened.position = streams_.begin();
    return opened;
}

void scheduler::close_stream(stream& closing)
{
    const std::lock_guard lock(mutex_);
    closing.is_closed = true;
    erase_if_done(closing);
}

void scheduler::erase_if_done(stream& closing)
{
    if (!closing.is_closed || closing.live_operations > 0) {
        return;
    }
    if (closing.has_silent_failure) {
        orphaned_failure_ = closing.failure;
    }
    streams_.erase(closing.position);
}

scheduler::operation& scheduler::new_operation(stream* on, uct_completion_t* completion)
{
    operation& made = operations_.take();
    made.on = on;
    made.completion = completion;
    made.status = UCS_OK;
    made.sequence = next_sequence_++;
    made.bytes = 0;
    made.is_blocking = false;
    if (on != nullptr) {
        ++on->live_operations;
    }
    ++live_operations_;
    has_work_.store(true, std::memory_order_relaxed);
    return made;
}

void scheduler::recycle(operation& done)
{
    if (done.on != nullptr) {
        --done.on->live_operations;
        erase_if_done(*done.on);
    }
    operations_.give_back(done);
    has_work_.store(--live_operations_ > 0, std::memory_order_relaxed);
}

ucs_status_t scheduler::post(stream& on, copy_request&& request, uct_completion_t* completion)
{
    const auto lock = begin_call();
    operation& copy = new_operation(&on, completion);
    static_cast<copy_request&>(copy) = std::move(request);
    if (admit(copy)) {
        recycle(copy);
        return UCS_OK;
    }
    settle();
    watch_new_copy();
    return UCS_INPROGRESS;
}

ucs_status_t scheduler::run(stream& on, copy_request&& request)
{
    const auto lock = begin_call();
    operation& copy = new_operation(&on, nullptr);
    static_cast<copy_request&>(copy) = std::move(request);
    copy.is_blocking = true;
    copy.status = UCS_INPROGRESS;
    if (admit(copy)) {
        copy.status = UCS_OK;
    }
    for (settle(); copy.status == UCS_INPROGRESS;) {
        advance(on.held.empty() ? urgency::blocking : urgency::bulk);
    }
    const ucs_status_t status = copy.status;
    recycle(copy);
    return status;
}

// Starts a copy, or holds it. True if it is done already.
bool scheduler::admit(operation& copy)
{
    constexpr unsigned most_compared = 256;
    stream& on = *copy.on;
    copy.peer = &on.peer;
    copy.when_done = &finished_;
    copy.bytes_to_count = copy.bytes;
    copy.stream_fence = on.fence;
    copy.all_fence = all_.fence;
    // The CPU is so much quicker that it would always overtake an overlapping copy on an engine.
    copy.use_mapping = mover_.map_for_cpu(copy);
    unsigned compared = 0;
    for (auto* earlier = on.outstanding.prev; copy.use_mapping && earlier != &on.outstanding;
         earlier = earlier->prev) {
        if (conflict(copy, operation::at(earlier))) {
            copy.stream_fence = std::max(copy.stream_fence, operation::at(earlier).sequence + 1);
            break;
        }
        copy.use_mapping = ++compared < most_compared;
    }

    const bool is_held = !on.held.empty() || !may_start(copy);
    if (!is_held && start(copy)) {
        return true;
    }
    migrating_copies_ += copy.migrates() ? 1 : 0;
    ucs_list_add_tail(&on.outstanding, &copy.in_stream);
    ucs_list_add_tail(&all_.outstanding, &copy.in_all);
    if (is_held) {
        if (on.held.empty()) {
            holding_.push_back(&on);
        }
        on.held.push(copy);
    }
    return false;
}

bool scheduler::may_start(const operation& copy) const
{
    return operation::none_before(*copy.on, copy.stream_fence) &&
           operation::none_before(all_, copy.all_fence);
}

bool scheduler::start(operation& copy)
{
    if (!relayed_.start(copy, copy.use_mapping)) {
        return false;
    }
    copy.let_go();
    return true;
}

std::unique_lock<spin_lock> scheduler::begin_call()
{
    std::unique_lock lock(mutex_);
    mover_.begin_call();
    return lock;
}

void scheduler::advance(urgency slowest)
{
    mover_.advance(slowest);
    migrating_.advance();
    relayed_.advance();
    settle();
}

// Ends what the mover has finished, and starts what waited for that.
void scheduler::settle()
{
    while (!finished_.empty()) {
        while (!finished_.empty()) {
            end(static_cast<operation&>(finished_.pop()));
        }
        std::erase_if(holding_, [this](stream* on) {
            while (!on->held.empty() && may_start(on->held.front())) {
                if (operation& copy = on->held.pop(); start(copy)) {
                    finished_.push(copy);
                }
            }
            return on->held.empty();
        });
    }
}

void scheduler::end(operation& copy)
{
    stream& on = *copy.on;
    migrating_copies_ -= copy.migrates() ? 1 : 0;
    ucs_list_del(&copy.in_stream);
    ucs_list_del(&copy.in_all);
    copy.let_go();
    copy.status = copy.result.status();
    if (copy.status != UCS_OK) {
        record_failure(copy);
    }
    if (copy.completion != nullptr) {
        ++on.undelivered;
        to_deliver_.push(copy);
    }
    release_flushes(on);
    release_flushes(all_);
    if (copy.is_blocking) {
        return;
    }
    if (copy.completion == nullptr) {
        recycle(copy);
    }
    ++ended_count_;
    if (is_armed_) {
        wake();
    }
}

void scheduler::record_failure(operation& copy)
{
    stream& on = *copy.on;
    const std::string cause = format("on %s with %s: %s", copy.way.runs_on->label().c_str(),
                                     on.peer.c_str(), copy.result.text().c_str());
    if (copy.must_succeed) {
        ucs_log_fatal_error(
            "%s: a copy of %zu bytes failed on every engine %s; UCP cannot be told, "
            "so the process ends",
            name_of(user_), copy.bytes, cause.c_str());
        std::abort();
    }
    if (std::exchange(last_error_, cause) != cause) {
        ucs_error("%s: a copy of %zu bytes failed %s", name_of(user_), copy.bytes, cause.c_str());
    }
    if (copy.is_blocking) {
        return;
    }
    bool is_flushed = false;
    for (const ordering* order : {static_cast<ordering*>(&on), &all_}) {
        order->flushes.for_each([&](operation& flush) {
            if (flush.sequence > copy.sequence) {
                flush.status = copy.status;
                is_flushed = true;
            }
        });
    }
    on.failure = copy.status;
    on.undelivered_failures += copy.completion != nullptr ? 1 : 0;
    on.has_silent_failure |= copy.completion == nullptr && !is_flushed;
    has_failure_ = true;
}

ucs_status_t scheduler::take_failure(stream* on)
{
    ucs_status_t status = UCS_OK;
    const auto take = [&status](stream& from) {
        if (std::exchange(from.has_silent_failure, false) || from.undelivered_failures > 0) {
            status = from.failure;
        }
    };
    if (on != nullptr) {
        take(*on);
    } else if (has_failure_) {
        status = std::exchange(orphaned_failure_, UCS_OK);
        std::ranges::for_each(streams_, take);
        has_failure_ = status != UCS_OK;
    }
    return status;
}

void scheduler::release_flushes(ordering& order)
{
    while (!order.flushes.empty() &&
           operation::none_before(order, order.flushes.front().sequence)) {
        operation& flush = order.flushes.pop();
        if (flush.on != nullptr) {
            ++flush.on->undelivered;
        }
        to_deliver_.push(flush);
    }
}

ucs_status_t scheduler::flush(stream* on, uct_completion_t* completion)
{
    const auto lock = begin_call();
    ordering& order = on != nullptr ? *on : all_;
    const auto is_quiet = [&] {
        return ucs_list_is_empty(&order.outstanding) &&
               (on != nullptr ? on->undelivered == 0 : to_deliver_.empty());
    };
    if (is_quiet()) {
        return take_failure(on);
    }
    if (completion != nullptr) {
        operation& marker = new_operation(on, completion);
        marker.status = take_failure(on);
        order.flushes.push(marker);
        release_flushes(order);
    }
    mover_.submit_gathered();
    settle();
    return UCS_INPROGRESS;
}

ucs_status_t scheduler::fence(stream* on)
{
    const auto lock = begin_call();
    (on != nullptr ? *on : all_).fence = next_sequence_;
    mover_.submit_gathered();
    settle();
    return UCS_OK;
}

unsigned scheduler::poll()
{
    const auto lock = begin_call();
    advance(urgency::bulk);
    return std::max<unsigned>(std::exchange(ended_count_, 0), to_deliver_.size());
}

size_t scheduler::deliver(size_t most)
{
    std::unique_lock lock(mutex_);
    size_t count = 0;
    while (count < most && !to_deliver_.empty()) {
        operation& done = to_deliver_.pop();
        uct_completion_t& completion = *done.completion;
        const ucs_status_t status = done.status;
        if (done.on != nullptr) {
            --done.on->undelivered;
            done.on->undelivered_failures -= status != UCS_OK && done.bytes > 0 ? 1 : 0;
        }
        recycle(done);
        ++count;
        if (completion.count == 1) {
            lock.unlock();
            complete(completion, status);
            break;
        }
        complete(completion, status);
    }
    return count;
}

} // namespace ucxze
