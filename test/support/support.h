// Everything that a suite needs. docs/testing.md shows how the parts are used.
#pragma once

#include "test/support/driver.h"
#include "test/support/output.h"
#include "test/support/owner.h"
#include "test/support/peer.h"
#include "test/support/traffic.h"
#include "test/support/ucp.h"
#include "test/tags.h"

#include <gtest/gtest.h>

namespace ucxze::test
{

constexpr memory_kind pageable = memory_kind::pageable;
constexpr memory_kind ze_host = memory_kind::ze_host;
constexpr memory_kind ze_device = memory_kind::ze_device;
constexpr memory_kind ze_managed = memory_kind::ze_managed;

inline constexpr std::array both_directions{rma_op::put, rma_op::get};

/// Either side of every likely switch between routes and protocols.
inline constexpr std::array<size_t, 9> usual_sizes{0,    1,        8,      127,        257,
                                                   4099, 64 * kib, 300001, 2 * mib + 5};

inline int device_count()
{
    return static_cast<int>(devices().size());
}

/// The last device, which is not the plugin's default one where there are several.
inline int other_device()
{
    return device_count() - 1;
}

struct kind_pair {
    memory_kind source;
    memory_kind destination;
};

inline std::ostream& operator<<(std::ostream& stream, kind_pair pair)
{
    return stream << pair.source << "_to_" << pair.destination;
}

inline std::vector<kind_pair> all_pairs()
{
    std::vector<kind_pair> pairs;
    for (const memory_kind source : all_kinds) {
        for (const memory_kind destination : all_kinds) {
            pairs.push_back({source, destination});
        }
    }
    return pairs;
}

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are not expressions

/// Declares a suite whose TEST_Ps run for each of `values`, and are named after them.
#define SUITE_OVER(suite, values)                                                                  \
    using suite = testing::TestWithParam<decltype(values)::value_type>;                            \
    INSTANTIATE_TEST_SUITE_P(, suite, testing::ValuesIn(values), testing::PrintToStringParamName())

/// Adds `text`, a chain of <<, to each failure in this scope.
#define TRACE(text) SCOPED_TRACE(testing::Message() << text)

// NOLINTEND(bugprone-macro-parentheses)

} // namespace ucxze::test
