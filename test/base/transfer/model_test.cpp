// Random operations on engines that reorder, against plain arrays of bytes.
//
// The generator keeps the rules that a caller must: an operation that overlaps an unfinished one
// follows a fence. Bytes must then end as if every copy had run at the moment it was posted.
#include "test/support/fixtures/rig.h"

#include <random>

namespace ucxze::test
{
namespace
{

constexpr size_t arena_size = 320 * kib;
constexpr size_t device_arenas = 3; // these come first, and are the remote side
constexpr size_t arena_count = 7;
constexpr size_t registered_arena = 6;
constexpr size_t endpoint_count = 3;

struct range {
    size_t arena;
    size_t offset;
};

struct step {
    enum { copy, flush, refill } kind = copy;
    range to{};
    range from{};
    size_t bytes = 0;
    int endpoint = -1; ///< a serial number; -1 for the interface
    bool is_silent = false;
    bool is_over = false;           ///< as far as the caller has been told
    bool is_fenced = false;         ///< before later steps of its endpoint
    bool is_fenced_for_all = false; ///< before all later steps
    bool may_have_failed = false;
    counted_completion done;
    byte_vector before_free;
    uint64_t new_seed = 0;

    bool conflicts(const step& other) const
    {
        const auto overlap = [&](range mine, range theirs) {
            return mine.arena == theirs.arena && mine.offset < theirs.offset + other.bytes &&
                   theirs.offset < mine.offset + bytes;
        };
        return overlap(to, other.to) || overlap(to, other.from) || overlap(from, other.to);
    }
};

/// What each byte should be; a failed copy leaves its destination unknown.
struct modelled_arena {
    explicit modelled_arena(uint64_t seed = 0) : bytes(pattern(seed, arena_size)) {}

    std::string mismatch(byte_vector actual) const
    {
        for (auto* at = unknown.data(); at != nullptr;) {
            const size_t offset = at - unknown.data();
            actual[offset] = *at != 0 ? bytes[offset] : actual[offset];
            at = static_cast<const uint8_t*>(std::memchr(at + 1, 1, arena_size - offset - 1));
        }
        return difference(actual, bytes);
    }

    byte_vector bytes;
    byte_vector unknown = byte_vector(arena_size);
};

class random_run
{
public:
    random_run(transport_id transport, uint64_t seed)
        : transport_(transport), random_(seed), uct_(transport)
    {
        for (size_t arena = 0; arena < arena_count; ++arena) {
            model_[arena] = modelled_arena(allocate_arena(arena));
        }
        for (size_t slot = 0; slot < endpoint_count; ++slot) {
            open_endpoint(slot);
        }
    }
    ~random_run()
    {
        endpoints_ = {};
        uct_.close_interface();
    }

    void run(int steps)
    {
        for (int i = 0; i < steps; ++i) {
            const size_t choice = below(100);
            const size_t slot = below(endpoint_count);
            if (choice < 68) {
                post_copy(slot);
            } else if (choice < 73) {
                fence(slot, below(3) == 0);
            } else if (choice < 80) {
                flush(below(3) == 0 ? nullptr : &endpoints_[slot]);
            } else if (choice < 90) {
                uct_.progress();
            } else if (choice < 92) {
                uct_iface_event_arm(uct_.iface(), UCT_EVENT_SEND_COMP);
            } else if (choice < 95) {
                open_endpoint(slot);
            } else if (choice < 96) {
                reallocate(below(arena_count));
            } else {
                plant_fault();
            }
        }
        uct_.wait(flush(nullptr).done);
        uct_.progress();
        end_fault();
        replay();
    }

private:
    struct endpoint {
        owned<uct_ep_h> handle;
        int serial;
    };

    size_t below(size_t limit) { return random_() % limit; }

    uint64_t allocate_arena(size_t arena)
    {
        const std::array<memory_place, arena_count> places{
            ze_device, ze_device, {ze_device, other_device()}, ze_host, ze_managed,
            pageable,  pageable};
        const app_buffer buffer(places[arena], arena_size, below(16));
        own_target& made =
            arenas_[arena].emplace(uct_, arena < device_arenas ? transport_ : ze_copy, buffer);
        if (arena == registered_arena) {
            made.memh = uct_.register_memory(buffer);
        }
        return buffer.seed();
    }

    /// Closes the slot's old endpoint, whatever is outstanding on it.
    void open_endpoint(size_t slot)
    {
        endpoints_[slot] = {uct_.new_endpoint(uct_.address()), next_serial_++};
    }

    void fence(size_t slot, bool whole_interface)
    {
        CHECKED(whole_interface ? uct_iface_fence(uct_.iface(), 0)
                                : uct_ep_fence(endpoints_[slot].handle.get(), 0));
        for (step& earlier : log_) {
            earlier.is_fenced |= earlier.endpoint == endpoints_[slot].serial;
            earlier.is_fenced_for_all |= whole_interface;
        }
    }

    void order_after_conflicts(const step& next, size_t slot)
    {
        for (const step& earlier : log_) {
            const bool is_same = earlier.endpoint == endpoints_[slot].serial;
            if (earlier.kind == step::copy && !earlier.is_over && !earlier.is_fenced_for_all &&
                !(is_same && earlier.is_fenced) && earlier.conflicts(next)) {
                fence(slot, !is_same);
            }
        }
    }

    void post_copy(size_t slot)
    {
        constexpr std::array<size_t, 6> limits{16, 300, 300, 5000, 70 * kib, arena_size};
        step planned;
        planned.bytes = 1 + below(limits[below(limits.size())]);
        const range remote{below(device_arenas), below(arena_size - planned.bytes + 1)};
        const range local{(remote.arena + 1 + below(arena_count - 1)) % arena_count,
                          below(arena_size - planned.bytes + 1)};
        const rma_op direction = both_directions[below(2)];
        planned.to = direction == rma_op::put ? remote : local;
        planned.from = direction == rma_op::put ? local : remote;
        order_after_conflicts(planned, slot);

        step& copy = log_.emplace_back();
        copy.to = planned.to;
        copy.from = planned.from;
        copy.bytes = planned.bytes;
        copy.endpoint = endpoints_[slot].serial;
        copy.done.on_done = [&copy] { copy.is_over = true; };
        uct_ep_h ep = endpoints_[slot].handle.get();
        uint8_t* data = arenas_[local.arena]->buffer.data() + local.offset;
        const remote_start there = arenas_[remote.arena]->at(remote.offset);
        if (below(12) == 0 && transport_ == ze_copy) {
            copy.done.posted(direction == rma_op::put
                                 ? uct_ep_put_short(ep, data, copy.bytes, there.address, 0)
                                 : uct_ep_get_short(ep, data, copy.bytes, there.address, 0));
            return;
        }
        copy.is_silent = below(3) == 0;
        const ucs_status_t status = uct_.post(direction, {data, copy.bytes}, there,
                                              copy.is_silent ? nullptr : &copy.done, ep);
        if (copy.is_silent && status != UCS_INPROGRESS) {
            copy.is_silent = false;
            copy.done.posted(status);
        }
    }

    step& flush(const endpoint* on)
    {
        const size_t earlier_steps = log_.size();
        step& marker = log_.emplace_back();
        marker.kind = step::flush;
        marker.endpoint = on != nullptr ? on->serial : -1;
        marker.done.on_done = [this, &marker, earlier_steps] { flushed(marker, earlier_steps); };
        post_flush(uct_, on != nullptr ? on->handle.get() : nullptr, marker.done);
        return marker;
    }

    void flushed(const step& marker, size_t earlier_steps)
    {
        for (size_t i = 0; i < earlier_steps; ++i) {
            step& copy = log_[i];
            if (copy.kind == step::copy &&
                (marker.endpoint < 0 || marker.endpoint == copy.endpoint)) {
                EXPECT_TRUE(copy.is_silent || copy.is_over) << "a flush overtook step " << i;
                // A failure that this flush did not take may be another one's, which is in line.
                copy.may_have_failed |=
                    copy.is_silent && marker.done.status != UCS_OK && !is_cleared(i, marker);
                copy.is_over = true;
            }
        }
    }

    /// Whether a flush that was posted between this copy and `marker` found no failure.
    bool is_cleared(size_t copy, const step& marker) const
    {
        for (size_t i = copy + 1; &log_[i] != &marker; ++i) {
            const step& other = log_[i];
            if (other.kind == step::flush && other.done.done() && other.done.status == UCS_OK &&
                (other.endpoint < 0 || other.endpoint == log_[copy].endpoint)) {
                return true;
            }
        }
        return false;
    }

    /// Waits only for the copies that use the arena; the rest stay in flight.
    void reallocate(size_t arena)
    {
        for (size_t i = 0; i < log_.size(); ++i) {
            const step& copy = log_[i];
            if (copy.kind == step::copy && !copy.is_over &&
                (copy.to.arena == arena || copy.from.arena == arena)) {
                uct_.wait(copy.is_silent ? flush(nullptr).done : copy.done);
            }
        }
        end_fault();
        step& refill = log_.emplace_back();
        refill.kind = step::refill;
        refill.to.arena = arena;
        refill.before_free = arenas_[arena]->buffer.read();
        arenas_[arena].reset();
        refill.new_seed = allocate_arena(arena);
    }

    void plant_fault()
    {
        constexpr std::array functions{"zeCommandListAppendMemoryCopy",
                                       "zeCommandListAppendMemoryCopy",
                                       "zeCommandListAppendMemoryCopy",
                                       "zeCommandQueueExecuteCommandLists",
                                       "zeCommandListCreateImmediate",
                                       "zeCommandListReset",
                                       "zeEventHostReset",
                                       "zeEventQueryStatus",
                                       "zeFenceQueryStatus",
                                       "zeMemAllocHost"};
        end_fault();
        faulty_ = functions[below(functions.size())];
        simulator()->fail(faulty_, 1 + below(4), ZE_RESULT_ERROR_UNKNOWN, 1 + below(6));
    }

    void end_fault() { simulator()->fail(faulty_, 1, ZE_RESULT_SUCCESS, 0); }

    void replay()
    {
        for (size_t i = 0; i < log_.size(); ++i) {
            const step& each = log_[i];
            modelled_arena& to = model_[each.to.arena];
            if (each.kind == step::refill) {
                EXPECT_EQ(to.mismatch(each.before_free), "") << "freed at step " << i;
                to = modelled_arena(each.new_seed);
                continue;
            }
            EXPECT_EQ(each.done.count, each.is_silent ? 1 : 0) << "callbacks of step " << i;
            const modelled_arena& from = model_[each.from.arena];
            std::memmove(&to.bytes[each.to.offset], &from.bytes[each.from.offset], each.bytes);
            std::memmove(&to.unknown[each.to.offset], &from.unknown[each.from.offset], each.bytes);
            if (each.may_have_failed || each.done.status != UCS_OK) {
                std::memset(&to.unknown[each.to.offset], 1, each.bytes);
            }
        }
        for (size_t arena = 0; arena < arena_count; ++arena) {
            const app_buffer& buffer = arenas_[arena]->buffer;
            const byte_vector actual = buffer.read();
            EXPECT_EQ(model_[arena].mismatch(actual), "") << "arena " << arena;
            EXPECT_HOLDS(buffer, actual); // the guards
        }
    }

    const transport_id transport_;
    std::mt19937_64 random_;
    uct_stack uct_;
    std::array<std::optional<own_target>, arena_count> arenas_;
    std::array<modelled_arena, arena_count> model_;
    std::array<endpoint, endpoint_count> endpoints_;
    int next_serial_ = 0;
    std::deque<step> log_;
    std::string faulty_;
};

void run_seeds(transport_id transport, uint64_t usual_count)
{
    const uint64_t first = number_from("TEST_FIRST_SEED", 1);
    for (uint64_t seed = first; seed < first + number_from("TEST_SEEDS", usual_count); ++seed) {
        TRACE("to repeat: TEST_FIRST_SEED=" << seed << " TEST_SEEDS=1");
        alarm(4 * patience.count());
        const scoped_variables settings({seed % 2 == 0 ? "UCX_ZE_CPU_MAP=y" : "UCX_ZE_CPU_MAP=n",
                                         seed % 3 == 0 ? "UCX_ZE_POOL=n" : "UCX_ZE_POOL=y"});
        change_modes([seed](zesim::modes& modes) {
            modes.delay_us = seed % 5 == 0 ? 10 : 300;
            modes.peer = seed % 7 == 0 ? zesim::peer_access::refused : zesim::peer_access::works;
        });
        random_run(transport, seed).run(400);
        take_messages("returned ZE_RESULT_ERROR_UNKNOWN");
        take_messages("reports no peer access");
        EXPECT_EQ(take_complaints(), std::vector<std::string>{});
        EXPECT_EQ(simulator()->take_violations(), std::vector<std::string>{});
        ASSERT_FALSE(testing::Test::HasFailure());
    }
}

TRANSPORT_SUITE(model);

SUITE_TAGS(model, "faults exhaustive");

TEST_P(model, random_operations_and_faults_match_plain_arrays)
{
    run_seeds(GetParam(), 16);
}

// With tiles; and with one engine, on a driver whose immediate lists the plugin avoids.
TEST_TAGS(model, so_they_do_on_the_other_profiles, "unsanitized");
TEST_P(model, so_they_do_on_the_other_profiles)
{
    for (const variable_list& machine : {max_machine, integrated_machine}) {
        TRACE(machine[0]);
        in_fresh_process(machine, [transport = GetParam()] { run_seeds(transport, 4); });
    }
}

} // namespace
} // namespace ucxze::test
