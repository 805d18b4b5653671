// Commands on engines: their kinds, what they wait for, and whether they are repeated.
#include "test/base/with_core.h"

#include <cstring>

namespace ucxze
{
namespace
{

template <typename Base>
class with_engines : public Base
{
protected:
    command on(engine_kind kind, engine_work work) const
    {
        command made;
        made.work = work;
        made.engine = {&this->gpu, kind, 0};
        return made;
    }
    command copy_of(const memory_owner& to, const memory_owner& from) const
    {
        return on(engine_kind::compute, plain_copy{to.get(), from.get(), Base::bytes});
    }
    std::vector<command*> finish(size_t count)
    {
        std::vector<command*> finished;
        EXPECT_TRUE(eventually([&] {
            queues.begin_call();
            queues.advance(urgency::bulk);
            while (command* each = queues.take_finished()) {
                finished.push_back(each);
            }
            return finished.size() >= count;
        }));
        return finished;
    }

    engines queues{transport::copy, this->parts->for_transfers(), 16};
};

using commands = with_engines<with_core>;

TEST_F(commands, a_region_copy_moves_its_rows_and_nothing_between_them)
{
    constexpr region_copy shape{nullptr, nullptr, 24, 50, 100, 64};
    const std::vector<std::byte> source = probe_copy::pattern(1);
    std::vector<std::byte> expected = probe_copy::pattern(2);
    const memory_owner from = allocate_memory(memory_kind::pinned, gpu, bytes);
    const memory_owner to = allocate_memory(memory_kind::pinned, gpu, bytes);
    std::ranges::copy(source, from.get());
    std::ranges::copy(expected, to.get());
    for (size_t row = 0; row < shape.rows; ++row) {
        std::memcpy(&expected[row * shape.to_pitch], &source[row * shape.from_pitch], shape.width);
    }
    region_copy region = shape;
    region.to = to.get();
    region.from = from.get();
    command work = on(engine_kind::copy, region);
    queues.post(work);
    finish(1);
    EXPECT_FALSE(work.result.failed());
    EXPECT_EQ(std::vector(to.get(), to.get() + bytes), expected);
}

using command_faults = with_engines<with_simulated_core>;
SUITE_TAGS(command_faults, "faults");

TEST_F(command_faults, one_runs_after_all_that_it_waits_for_and_holds_up_no_other)
{
    const std::array memory{filled(1), filled(2), filled(3), filled(4)};
    command held = copy_of(memory[1], memory[0]);
    command quick = on(engine_kind::copy, marker{});
    command dependent = copy_of(memory[2], memory[1]);
    command other = copy_of(memory[3], memory[0]);
    other.pace = urgency::small;
    sim->hold_copies(1);
    queues.post(held);
    queues.post(quick);
    queues.post(dependent, std::array{&held, &quick});
    queues.post(other);
    EXPECT_EQ(finish(2).size(), 2U);
    EXPECT_TRUE(holds(memory[2], 3));
    sim->release_copies();
    EXPECT_EQ(finish(2), (std::vector{&held, &dependent}));
    EXPECT_TRUE(holds(memory[2], 1));
}

TEST_F(command_faults, one_that_may_not_repeat_fails_at_once_and_so_does_what_waits_for_it)
{
    for (const bool may_repeat : {true, false}) {
        const std::array memory{filled(1), filled(2), filled(3)};
        command first = copy_of(memory[1], memory[0]);
        command second = copy_of(memory[2], memory[1]);
        first.may_repeat = may_repeat;
        sim->fail("zeCommandListAppendMemoryCopy", 1, ZE_RESULT_ERROR_UNKNOWN);
        queues.post(first);
        queues.post(second, std::array{&first});
        finish(2);
        EXPECT_EQ(first.result.failed(), !may_repeat);
        EXPECT_EQ(second.result.failed(), !may_repeat);
        EXPECT_TRUE(holds(memory[2], may_repeat ? 1 : 3));
    }
}

TEST(probe_results, asking_never_waits_and_a_probe_that_could_not_run_is_tried_again)
{
    probe_result result;
    std::promise<void> may_end;
    std::atomic<int> runs{0};
    const auto decision = [&, gate = may_end.get_future().share()] {
        result.decide([&]() -> std::string {
            gate.wait();
            return ++runs < 3 ? throw error(UCS_ERR_NO_MEMORY, "no memory") : "";
        });
    };
    service_threads service("test", 1);
    EXPECT_EQ(result.ask(service, decision), std::nullopt);
    EXPECT_TRUE(eventually([&] { return result.ask(service, decision) == false; }));
    may_end.set_value();
    EXPECT_TRUE(eventually([&] { return service.pending() == 0; }));
    EXPECT_EQ(runs, 1) << "all who asked shared one attempt";
    EXPECT_EQ(result.ask(service, decision), false);
    EXPECT_TRUE(eventually([&] { return result.ask(service, decision) == true; }));
}

} // namespace
} // namespace ucxze
