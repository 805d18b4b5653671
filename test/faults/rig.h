// What the fault suites share. They all steer the simulated driver.
#pragma once

#include "test/support/support.h"

#include <algorithm>

namespace ucxze::test
{

constexpr transport_id ze_copy = transport_id::ze_copy;
constexpr transport_id ze_ipc = transport_id::ze_ipc;
inline constexpr std::array both_transports{ze_copy, ze_ipc};

class simulated : public testing::Test
{
protected:
    void SetUp() override { SKIP_UNLESS_SIMULATED(); }
};

class simulated_transport : public simulated, public testing::WithParamInterface<transport_id>
{
};

// NOLINTBEGIN(bugprone-macro-parentheses): the argument is a name
#define TRANSPORT_SUITE(suite)                                                                     \
    using suite = simulated_transport;                                                             \
    INSTANTIATE_TEST_SUITE_P(, suite, testing::ValuesIn(both_transports),                          \
                             testing::PrintToStringParamName())
// NOLINTEND(bugprone-macro-parentheses)

/// Below this the plugin gathers copies into batches on every profile; `bulk` is far above.
constexpr size_t small = 512;
constexpr size_t bulk = mib;

/// An interface, device memory to put to and get from, and a local buffer of three kinds.
struct rig : uct_stack {
    explicit rig(transport_id transport, size_t size = bulk);
    ~rig();

    /// Copies `bytes` between the same offset of `local` and of the target.
    ucs_status_t post_part(rma_op direction, const app_buffer& local, size_t offset, size_t bytes,
                           counted_completion* completion = nullptr, uct_ep_h on = nullptr) const;
    /// Puts new contents into the whole target and checks them.
    void expect_working();

    own_target remote;
    app_buffer heap;
    app_buffer pinned;
    app_buffer device;
};

/// Flushes an endpoint, or the interface if `ep` is null.
void post_flush(const uct_stack& uct, uct_ep_h ep, counted_completion& completion);
ucs_status_t flush_interface(const uct_stack& uct);

/// Without the check of rings, copies are submitted behind our own that are held or slow, and the
/// simulator lets them overtake.
inline const variable_list unchecked_rings{"UCX_ZE_RING_CHECK=n"};

/// Makes every call of a driver function fail, until destroyed.
class broken_call
{
public:
    explicit broken_call(std::string function, ze_result_t result = ZE_RESULT_ERROR_UNKNOWN);
    ~broken_call();
    broken_call(const broken_call&) = delete;
    broken_call& operator=(const broken_call&) = delete;

private:
    std::string function_;
};

/// The simulator restores its modes after each test.
void change_modes(const std::function<void(zesim::modes&)>& change);

/// Waits, without progress, until the simulated engines have nothing left to do.
void wait_for_idle_engines();

/// The number in a variable, for a longer run by hand.
uint64_t number_from(const char* name, uint64_t usual);

/// Takes the messages that contain the first part: there must be one, with all the other parts.
void expect_one_message(const std::vector<std::string>& parts);

/// The contents of a file in each entry of a folder in /proc, or each link's target for "".
std::vector<std::string> read_entries(const std::string& folder, const std::string& file = "");

// The simulator's profiles, whatever this process runs on.
inline const variable_list arc_machine{"ZESIM_PROFILE=bmg", "ZESIM_CARDS", "ZE_AFFINITY_MASK"};
inline const variable_list max_machine{"ZESIM_PROFILE=pvc", "ZESIM_CARDS", "ZE_AFFINITY_MASK"};
inline const variable_list integrated_machine{"ZESIM_PROFILE=igpu", "ZESIM_CARDS",
                                              "ZE_AFFINITY_MASK"};

} // namespace ucxze::test
