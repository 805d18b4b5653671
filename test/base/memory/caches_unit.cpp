// The memtype cache, imports, local mappings and pools.
#include "test/base/with_core.h"

namespace ucxze
{
namespace
{

constexpr size_t mib = 1 << 20;

struct free_log final : free_listener {
    void on_free(const allocation& memory) override { freed.push_back(memory.buffer_id); }
    void await_release(uintptr_t /*base*/) override {}
    std::vector<uint64_t> freed;
};

using memtypes = with_simulated_core;
SUITE_TAGS(memtypes, "faults");

TEST_F(memtypes, another_allocation_at_a_known_address_drops_the_old_one_once)
{
    free_log log;
    parts->memory.add_listener(log);
    memory_owner memory = allocate_memory(memory_kind::device, gpu, 4 * mib);
    const allocation old = find(memory);
    EXPECT_EQ(old.where, place::memory_of(gpu));
    EXPECT_EQ(parts->memory.verify(old.end() - 1).buffer_id, old.buffer_id);
    memory = {};
    memory = allocate_memory(memory_kind::device, gpu, 4 * mib);
    ASSERT_EQ(find(memory).base, old.base);
    EXPECT_NE(find(memory).buffer_id, old.buffer_id);
    parts->memory.remove_listener(log);
    EXPECT_EQ(log.freed, std::vector{old.buffer_id});
}

TEST_F(memtypes, an_idle_allocation_is_dropped_if_we_keep_its_pages_and_it_is_not_registered)
{
    const memory_owner idle = filled(1);
    const memory_owner registered = filled(2);
    const memory_owner never_exported = filled(3);
    const std::array found{find(idle), find(registered), find(never_exported)};
    parts->memory.watch(found[0], false);
    parts->memory.watch(found[1], false);
    parts->memory.count_registration(found[1], +1);
    for (int sweep = 0; sweep < 60; ++sweep) {
        parts->memory.sweep();
    }
    EXPECT_FALSE(parts->memory.is_recorded(found[0]));
    EXPECT_TRUE(parts->memory.is_recorded(found[1]));
    EXPECT_TRUE(parts->memory.is_recorded(found[2]));
}

using imports = with_simulated_core;
SUITE_TAGS(imports, "faults");

// Old drivers give two imports one kernel handle, which the first free closes.
TEST_F(imports, a_buffer_is_never_opened_again_while_its_free_is_pending)
{
    const memory_owner memory = filled(3);
    const dmabuf exported = parts->exports.export_allocation(find(memory));
    std::promise<void> may_free;
    parts->releases.post([gate = may_free.get_future().share()] { gate.wait(); });
    const std::byte* const first = parts->imports.open(exported, &gpu)->base;
    std::shared_ptr<const view> again = parts->imports.open(exported, &gpu);
    EXPECT_EQ(again->base, first);
    EXPECT_EQ(sim->live().imports, 1);
    may_free.set_value();
    ASSERT_TRUE(eventually([&] { return parts->releases.pending() == 0; }));
    EXPECT_TRUE(probe_copy(parts->probed.resources()).holds_pattern(gpu, again->base, 3));
    again.reset();
    EXPECT_TRUE(eventually([&] { return sim->live().imports == 0; }));
}

TEST_F(imports, an_export_that_failed_is_tried_again_after_a_pause)
{
    const memory_owner memory = filled(4);
    sim->fail("zeMemGetIpcHandle", 1, ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY, 2);
    EXPECT_FALSE(parts->mappings.find_or_make(find(memory), nullptr));
    local_mapping mapped;
    ASSERT_TRUE(eventually(
        [&] { return bool(mapped = parts->mappings.find_or_make(find(memory), nullptr)); }));
    const std::byte* const start = mapped.translate(find(memory), memory.get());
    EXPECT_EQ(std::vector(start, start + bytes), probe_copy::pattern(4));
}

using pool_budget = with_simulated_core;
SUITE_TAGS(pool_budget, "faults");

TEST_F(pool_budget, what_lies_unused_in_one_pool_goes_to_another_that_needs_it)
{
    pool_manager pools(4 * mib, parts->releases);
    pool& first = pools.pool_for(memory_kind::pinned, gpu);
    pool& second = pools.pool_for(memory_kind::device, gpu);
    const auto allocations_for = [&](pool& from) {
        const uint64_t before = sim->calls("zeMemAllocHost") + sim->calls("zeMemAllocDevice");
        for (int round = 0; round < 3; ++round) {
            const std::array blocks{from.acquire(mib), from.acquire(mib), from.acquire(mib)};
            EXPECT_NE(blocks[0].get(), blocks[2].get());
        }
        return sim->calls("zeMemAllocHost") + sim->calls("zeMemAllocDevice") - before;
    };
    EXPECT_EQ(allocations_for(first), 2U);
    EXPECT_EQ(allocations_for(second), 2U);
    EXPECT_TRUE(eventually([&] { return sim->live().allocations == 2; }));

    const std::array in_use{second.acquire(mib), second.acquire(mib), second.acquire(mib)};
    EXPECT_EQ(allocations_for(first), 9U) << "a slab in use stays, and blocks come alone";
}

} // namespace
} // namespace ucxze
