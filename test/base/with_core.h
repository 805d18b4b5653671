// For unit tests: a core of their own, on whichever driver is there, with no UCT or UCP.
#pragma once

#include "base/core.h"
#include "base/engine/probe_copy.h"
#include "test/sim/control.h"
#include "test/tags.h"

#include <gtest/gtest.h>

#include <thread>

namespace ucxze
{

/// False after ten seconds.
template <typename Condition>
bool eventually(Condition holds)
{
    const steady::time_point deadline = steady::now() + std::chrono::seconds(10);
    while (!holds()) {
        if (steady::now() > deadline) {
            return false;
        }
        std::this_thread::yield();
    }
    return true;
}

class with_core : public testing::Test
{
protected:
    static constexpr size_t bytes = probe_copy::bytes;

    void TearDown() override
    {
        if (sim != nullptr) {
            sim->release_copies();
            parts->service.stop();
            parts->releases.stop();
            sim->reset();
            EXPECT_EQ(sim->take_violations(), std::vector<std::string>{});
        }
    }

    /// Device memory with the pattern of that seed.
    memory_owner filled(uint64_t seed, const device* on = nullptr) const
    {
        on = on != nullptr ? on : &gpu;
        memory_owner made = allocate_unpooled(*on, bytes);
        probe_copy(parts->probed.resources()).write_pattern(*on, made.get(), seed);
        return made;
    }
    bool holds(const memory_owner& memory, uint64_t seed) const
    {
        return probe_copy(parts->probed.resources()).holds_pattern(gpu, memory.get(), seed);
    }
    allocation find(const memory_owner& memory) const
    {
        return parts->memory.verify(reinterpret_cast<uintptr_t>(memory.get()));
    }

    const core::owner parts = core::open(settings::read());
    const device& gpu = *parts->gpus.tiles().front();
    zesim::control* const sim = zesim::find_control();
};

/// Tag its suites "faults".
class with_simulated_core : public with_core
{
protected:
    void SetUp() override
    {
        if (sim == nullptr) {
            GTEST_SKIP() << "steers the simulated driver";
        }
    }
};

} // namespace ucxze
