// What an engine can be given. Its owner keeps it, and all that it points to, until it comes back.
#pragma once

#include "base/engine/route.h"

#include <span>
#include <variant>

namespace ucxze
{

// Does nothing, but comes back only when the engine has got that far.
struct marker {
};

struct plain_copy {
    void* to;
    const void* from;
    size_t bytes;
};

// `rows` stretches of `width` bytes, each a pitch after the one before.
struct region_copy {
    void* to;
    const void* from;
    uint32_t width;
    uint32_t rows;
    uint32_t to_pitch;
    uint32_t from_pitch;
};

// A kernel holds its arguments, so only one `engines` may launch it. It needs the compute engine.
struct kernel_launch {
    ze_kernel_handle_t kernel;
    std::span<const void* const> buffers; // its first arguments; null where one is not used
    std::span<const uint64_t> values;
    uint32_t groups;
};

using engine_work = std::variant<marker, plain_copy, region_copy, kernel_launch>;

// `done` may be null. Throws the driver's error.
void append(ze_command_list_handle_t list, const engine_work& work, ze_event_handle_t done);

struct engine_id {
    const device* gpu;
    engine_kind kind;
    unsigned index; // of the queue in its group

    bool operator==(const engine_id&) const = default;
};

// Each has its own queues and staging window, so that none waits behind a later one in this list.
enum class urgency : uint8_t { blocking, small, bulk };
constexpr size_t urgency_count = 3;

struct command {
    engine_work work;
    engine_id engine{};
    link_class link = link_class::none;
    urgency pace = urgency::bulk;
    // Whether it may run again after a failure, which may have left it half done. A copy may; a
    // reduction in place may not.
    bool may_repeat = true;
    // The operation that it is part of, for the report of a hang. With no peer there is none.
    const std::string* peer = nullptr;
    size_t operation_bytes = 0;

    driver_result result; // set when it comes back

    // For `engines`.
    command* next = nullptr;
    command* dependent = nullptr;
    unsigned waits_for = 0;
    unsigned attempt = 0;
    driver_result first_failure;
};

} // namespace ucxze
