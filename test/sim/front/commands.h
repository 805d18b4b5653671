// Command queues and lists.
#pragma once

#include "back_end.h"

namespace zesim
{

/// What queues and lists share: a place on an engine, and one thread at a time.
struct submitter : in_context {
    submitter(ze_context_handle_t, ze_device_handle_t, uint32_t group, uint32_t index);

    /// Gives it a stream of its own.
    void open(const ze_command_queue_desc_t&, bool immediate);
    /// Leaves the command's operands in `destination` and `source`.
    void resolve_operands(const command&);
    void submit(const command&, use_count* list);
    void finish_if_synchronous();

    device& place;
    engine_address engine{};
    bool synchronous = false;
    std::unique_ptr<stream> work;
    std::atomic<bool> entered;
    operand destination, source; // members, so that their vectors are reused
};

struct command_queue : object<command_queue, ze_command_queue_handle_t>, submitter {
    using submitter::submitter;
};

struct command_list : object<command_list, ze_command_list_handle_t>, submitter {
    using submitter::submitter;

    /// Events stay handles, to be checked again at each execution.
    struct recorded {
        command what;
        ze_event_handle_t target;
        std::vector<ze_event_handle_t> waits;
    };

    std::vector<recorded> commands;
    bool closed = false;
    bool in_order = false;
    use_count users;
};

} // namespace zesim
