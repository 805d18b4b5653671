#include "engines.h"

#include "transfer.h"

#include <algorithm>
#include <condition_variable>
#include <csignal>
#include <list>
#include <map>
#include <random>
#include <set>
#include <thread>
#include <utility>

namespace zesim
{
namespace
{

using namespace std::chrono_literals;
using clock = std::chrono::steady_clock;
using lock_type = std::unique_lock<std::mutex>;

constexpr size_t max_logged = 65536;
constexpr uint64_t hang_check_ns = 500'000'000;
constexpr uint64_t longest_wait_ns = uint64_t{1} << 60;
constexpr auto shortest_sleep = 50us;
constexpr auto background_tick = 1ms;

struct model_flag : flag {
    // The thread that finished our last command may still be looking at us.
    ~model_flag() override { const lock_type lock(model_mutex); }
    ze_result_t wait(uint64_t timeout_ns) override;
    void set() override;
    void reset() override;

    std::atomic<bool> signalled;
    std::atomic<bool> unflushed; ///< its signal left writes to host memory in the device's caches
    bool claimed = false;        ///< signalled, or to be by a submitted command
    int card = -1;
};

struct model_stream;

struct task {
    command what;
    operand destination, source;
    model_stream* owner;
    use_count* list;
    bool held;
    uint64_t sequence = 0;
};

struct model_stream : stream {
    explicit model_stream(const engine_address& where) : engine(where) {}
    ~model_stream() override { const lock_type lock(model_mutex); }
    void submit(const command&, const operand&, const operand&, use_count*) override;
    ze_result_t wait(uint64_t timeout_ns) override;

    engine_address engine;
    std::list<task> queued;
    int queued_waits = 0; ///< those of `queued` that wait for events
    int running = 0;
    bool dirty = false; ///< has written host memory since its last HOST-scope signal
};

model_flag* state_of(flag* each)
{
    return static_cast<model_flag*>(each);
}

bool waits_for_events(const task& work)
{
    return !std::ranges::all_of(work.what.waits,
                                [](flag* each) { return state_of(each)->signalled.load(); });
}

/// Everything here is guarded by model_mutex.
struct scheduler {
    void count_users(const task&, int change);
    /// Starts whatever may start, on every stream.
    void advance();
    bool advance(model_stream&);
    bool is_behind_a_wait(const task&) const;
    void schedule(task&&);
    void finish(task&);
    void run_due(clock::time_point horizon);
    template <typename Done>
    ze_result_t wait(uint64_t timeout_ns, const int& card, Done done);
    void background();

    std::multimap<clock::time_point, task> running;
    std::list<task> held;
    std::vector<model_stream*> backed_up; ///< the streams with queued tasks
    bool is_compute_occupied = false;
    uint64_t to_hold = 0;
    uint64_t pending = 0;
    uint64_t submitted = 0;
    std::vector<copy_record> log;
    std::mt19937_64 random{config().seed};
    std::condition_variable progress;
    std::condition_variable work_arrived;
    clock::time_point background_wakes = clock::time_point::max();
    bool background_started = false;
};

bool closed = false;

scheduler& the_scheduler()
{
    static auto& instance = *new scheduler;
    return instance;
}

void scheduler::count_users(const task& work, int change)
{
    pending += change;
    for (const operand* side : {&work.destination, &work.source}) {
        for (const piece& part : side->pieces) {
            if (part.users != nullptr) {
                *part.users += change;
            }
        }
    }
    for (flag* each : work.what.waits) {
        each->users += change;
    }
    if (work.what.kernel) {
        *work.what.kernel->users += change;
    }
    if (work.list != nullptr) {
        *work.list += change;
    }
    work.owner->users += change;
    if (work.what.target != nullptr) {
        work.what.target->users += change;
    }
}

void scheduler::finish(task& work)
{
    model_stream& owner = *work.owner;
    if (!work.destination.pieces.empty()) {
        carry_out(work.what, work.destination, work.source);
        owner.dirty |= work.destination.pieces.front().memory == nullptr;
    }
    model_flag* target = state_of(work.what.target);
    if (target != nullptr) {
        owner.dirty &= !target->host_scope;
        target->unflushed = owner.dirty;
    }
    // First, since whoever sees the signal may at once free what the command used.
    count_users(work, -1);
    if (target != nullptr) {
        target->signalled = work.what.kind != command::type::reset;
    }
    progress.notify_all();
}

void scheduler::schedule(task&& work)
{
    const std::chrono::nanoseconds delay(random() % (mode().delay_us * 1000 + 1));
    const auto due = clock::now() + delay;
    running.emplace(due, std::move(work));
    if (!std::exchange(background_started, true)) {
        // The application's signals are not for this thread.
        sigset_t all, before;
        sigfillset(&all);
        sigdelset(&all, SIGSEGV);
        pthread_sigmask(SIG_SETMASK, &all, &before);
        std::thread(&scheduler::background, this).detach();
        pthread_sigmask(SIG_SETMASK, &before, nullptr);
    }
    if (due + background_tick < background_wakes) {
        background_wakes = due;
        work_arrived.notify_one();
    }
}

bool scheduler::is_behind_a_wait(const task& work) const
{
    return std::ranges::any_of(backed_up, [&work](const model_stream* other) {
        return other->queued_waits > 0 && other->engine.shares_ring_with(work.owner->engine) &&
               std::ranges::any_of(other->queued, [&work](const task& earlier) {
                   return earlier.sequence <= work.sequence && waits_for_events(earlier);
               });
    });
}

bool scheduler::advance(model_stream& owner)
{
    if (is_compute_occupied && owner.engine.kind == engine_kind::compute &&
        owner.engine.low_priority) {
        return false;
    }
    bool moved = false;
    for (; !owner.queued.empty(); owner.queued.pop_front(), moved = true) {
        task& next = owner.queued.front();
        const command::type kind = next.what.kind;
        const bool drains = owner.engine.in_order || kind == command::type::barrier;
        if ((drains && owner.running != 0) || is_behind_a_wait(next)) {
            break;
        }
        owner.queued_waits -= next.what.waits.empty() ? 0 : 1;
        if (kind == command::type::wait || kind == command::type::reset ||
            kind == command::type::barrier) {
            finish(next);
            continue;
        }
        ++owner.running;
        if (next.held) {
            held.push_back(std::move(next));
        } else {
            schedule(std::move(next));
        }
    }
    return moved;
}

void scheduler::advance()
{
    for (bool moved = true; moved;) {
        moved = false;
        for (model_stream* each : backed_up) {
            moved |= advance(*each);
        }
        std::erase_if(backed_up, [](const model_stream* each) { return each->queued.empty(); });
    }
}

void scheduler::run_due(clock::time_point horizon)
{
    while (!running.empty() && running.begin()->first <= horizon) {
        const auto node = running.extract(running.begin());
        --node.mapped().owner->running;
        finish(node.mapped());
        advance();
    }
}

template <typename Done>
ze_result_t scheduler::wait(uint64_t timeout_ns, const int& card, Done done)
{
    if (timeout_ns == 0) {
        if (const lock_type lock(model_mutex, std::try_to_lock); lock && !done()) {
            run_due(clock::now());
        }
        return done() ? ZE_RESULT_SUCCESS : ZE_RESULT_NOT_READY;
    }
    const auto deadline =
        clock::now() + std::chrono::nanoseconds(std::min(timeout_ns, longest_wait_ns));
    lock_type lock(model_mutex);
    while (!done()) {
        if (timeout_ns >= hang_check_ns && card >= 0 && is_lost(card)) {
            return ZE_RESULT_ERROR_DEVICE_LOST;
        }
        const auto now = clock::now();
        if (!running.empty() && running.begin()->first <= now + shortest_sleep) {
            run_due(running.begin()->first);
        } else if (now >= deadline) {
            return ZE_RESULT_NOT_READY;
        } else {
            // A copy, since the task may be gone by the time we wake.
            const auto wake =
                running.empty() ? deadline : std::min(deadline, running.begin()->first);
            progress.wait_until(lock, wake);
        }
    }
    return ZE_RESULT_SUCCESS;
}

void scheduler::background()
{
    lock_type lock(model_mutex);
    for (uint64_t idle_ticks = 0; !closed;) {
        run_due(clock::now());
        // Staying up for a few ticks spares a busy application a wake-up call for every copy.
        idle_ticks = running.empty() ? idle_ticks + 1 : 0;
        if (idle_ticks > 3) {
            background_wakes = clock::time_point::max();
            work_arrived.wait(lock);
            idle_ticks = 0;
            continue;
        }
        background_wakes =
            running.empty() ? clock::now() + background_tick / 2
                            : std::max(running.begin()->first, clock::now() + 2 * shortest_sleep);
        work_arrived.wait_until(lock, clock::time_point(background_wakes));
    }
}

ze_result_t model_flag::wait(uint64_t timeout_ns)
{
    ++waiters;
    const ze_result_t result =
        the_scheduler().wait(timeout_ns, card, [this] { return signalled.load(); });
    if (result == ZE_RESULT_SUCCESS && unflushed.exchange(false) && mode().host_scope) {
        record_violation("the event lacks HOST signal scope, so the host may not see the data");
    }
    --waiters;
    return result;
}

void model_flag::set()
{
    const lock_type lock(model_mutex);
    claimed = signalled = true;
    the_scheduler().advance();
    the_scheduler().progress.notify_all();
}

void model_flag::reset()
{
    const lock_type lock(model_mutex);
    enforce_unused(users, "it is in use by a command");
    claimed = signalled = false;
    card = -1;
}

void model_stream::submit(const command& what, const operand& destination, const operand& source,
                          use_count* list)
{
    scheduler& s = the_scheduler();
    task work{what, destination, source, this, list, false};
    const lock_type lock(model_mutex);
    require(!is_lost(engine.device.card), ZE_RESULT_ERROR_DEVICE_LOST);
    if (model_flag* target = state_of(what.target)) {
        const bool signals = what.kind != command::type::reset;
        enforce(!signals || !target->claimed, "the event or fence has not been reset");
        target->claimed = signals;
        target->card = engine.device.card;
    }
    const bool is_copy = what.kind == command::type::copy;
    work.held = (is_copy || what.kernel) && s.to_hold != 0;
    s.to_hold -= work.held ? 1 : 0;
    if (is_copy && mode().log_copies && s.log.size() < max_logged) {
        s.log.push_back({engine.device, engine.kind, engine.group, engine.index, what.size,
                         what.source, what.destination, engine.immediate});
    }
    s.count_users(work, 1);
    if (mode().cpu_copies && engine.immediate && !work.held && queued.empty() &&
        what.waits.empty() && !(engine.in_order && running != 0) &&
        suits_cpu(what, destination, source) && s.random() % 4 == 0) {
        s.finish(work);
    } else {
        if (queued.empty()) {
            s.backed_up.push_back(this);
        }
        work.sequence = ++s.submitted;
        queued_waits += what.waits.empty() ? 0 : 1;
        queued.push_back(std::move(work));
    }
    s.advance();
}

ze_result_t model_stream::wait(uint64_t timeout_ns)
{
    if (is_lost(engine.device.card)) {
        return timeout_ns >= hang_check_ns ? ZE_RESULT_ERROR_DEVICE_LOST : ZE_RESULT_NOT_READY;
    }
    const ze_result_t result =
        the_scheduler().wait(timeout_ns, engine.device.card, [this] { return users == 0; });
    if (result == ZE_RESULT_SUCCESS) {
        const lock_type lock(model_mutex);
        dirty = false;
    }
    return is_lost(engine.device.card) ? ZE_RESULT_ERROR_DEVICE_LOST : result;
}

} // namespace

std::unique_ptr<flag> back_end::make_flag()
{
    return std::make_unique<model_flag>();
}

std::unique_ptr<stream> back_end::make_stream(const engine_address& engine)
{
    return std::make_unique<model_stream>(engine);
}

void back_end::close()
{
    const lock_type lock(model_mutex);
    closed = true;
}

void engines::hold(uint64_t copies)
{
    const lock_type lock(model_mutex);
    the_scheduler().to_hold = copies;
}

void engines::release()
{
    scheduler& s = the_scheduler();
    const lock_type lock(model_mutex);
    s.to_hold = 0;
    for (model_stream* each : s.backed_up) {
        for (task& work : each->queued) {
            work.held = false;
        }
    }
    for (task& work : std::exchange(s.held, {})) {
        s.schedule(std::move(work));
    }
}

void engines::occupy_compute(bool is_occupied)
{
    const lock_type lock(model_mutex);
    the_scheduler().is_compute_occupied = is_occupied;
    the_scheduler().advance();
}

void engines::lose(uint64_t cards)
{
    scheduler& s = the_scheduler();
    const lock_type lock(model_mutex);
    auto drop = [&](const task& work) {
        if ((cards & card_bit(work.owner->engine.device.card)) == 0) {
            return false;
        }
        work.owner->running = work.owner->queued_waits = 0;
        s.count_users(work, -1);
        return true;
    };
    lost_cards |= cards;
    std::erase_if(s.running, [&](auto& entry) { return drop(entry.second); });
    std::erase_if(s.held, drop);
    for (model_stream* each : s.backed_up) {
        std::erase_if(each->queued, drop);
    }
    s.advance();
    s.progress.notify_all();
}

uint64_t engines::pending()
{
    const lock_type lock(model_mutex);
    return the_scheduler().pending;
}

std::vector<copy_record> engines::take_copies()
{
    const lock_type lock(model_mutex);
    return std::exchange(the_scheduler().log, {});
}

} // namespace zesim
