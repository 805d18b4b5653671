// The few things a test may know about the driver underneath.
#pragma once

#include "test/sim/control.h"
#include "test/support/spy.h"

namespace ucxze::test
{

/// Initialises Level Zero. Null on any other driver. Reset after each test.
zesim::control* simulator();

#define SKIP_UNLESS_SIMULATED()                                                                    \
    if (::ucxze::test::simulator() == nullptr) {                                                   \
        GTEST_SKIP() << "steers the simulated driver";                                             \
    }

#define SKIP_UNLESS_SEVERAL_DEVICES()                                                              \
    if (::ucxze::test::devices().size() < 2) {                                                     \
        GTEST_SKIP() << "needs two cards or tiles";                                                \
    }

/// Keeps the simulator's engines from finishing any new copy, until released or destroyed.
class held_copies
{
public:
    explicit held_copies(uint64_t count = UINT64_MAX) { simulator()->hold_copies(count); }
    ~held_copies() { release(); }
    held_copies(const held_copies&) = delete;
    held_copies& operator=(const held_copies&) = delete;

    void release() { simulator()->release_copies(); }
};

/// The i915 stub skips compute kernels, which fails the test that caused one. A test of placement
/// calls this after a copy: it pardons those kernels, and says whether bytes can be checked.
bool bytes_were_moved();
bool compute_moves_bytes();

/// From before 2023, as on the i915 stub and the simulated integrated GPU.
bool is_old_driver();

/// Whether the driver may compress the application's device memory, so that no other card sees it.
bool may_compress();

/// The i915 stub runs past a wait for an event, and the CUDA back end refuses one.
bool queues_can_wait();

#define SKIP_UNLESS_KERNELS_RUN()                                                                  \
    if (!::ucxze::test::compute_moves_bytes()) {                                                   \
        GTEST_SKIP() << "needs a driver that runs kernels";                                        \
    }

#define SKIP_UNLESS_QUEUES_CAN_WAIT()                                                              \
    if (!::ucxze::test::queues_can_wait()) {                                                       \
        GTEST_SKIP() << "needs queues that can wait for the host";                                 \
    }

/// What the driver holds against this test; prepares it for the next.
std::vector<std::string> take_driver_faults();

} // namespace ucxze::test
