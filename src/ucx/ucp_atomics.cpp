#include "ucx/ucp_atomics.h"

#include "base/transfer/failure_trap.h"
#include "base/util/shared_instance.h"
#include "ucx/plugin_state.h"
#include "ucx/release/ucp_abi.h"
#include "ucx/ucp_habits.h"
#include "ucx/ucx_library.h"

#include <cstring>

namespace ucxze::ucp_atomics
{
namespace
{

struct [[gnu::packed]] request : abi::atomic_req_hdr {
    std::byte operands[2 * sizeof(uint64_t)];
};

uint64_t outcome_of(const request& asked, uint64_t old)
{
    uint64_t operand = 0;
    std::memcpy(&operand, asked.operands, asked.length);
    switch (asked.opcode) {
    case UCT_ATOMIC_OP_ADD:
        return old + operand;
    case UCT_ATOMIC_OP_AND:
        return old & operand;
    case UCT_ATOMIC_OP_OR:
        return old | operand;
    case UCT_ATOMIC_OP_XOR:
        return old ^ operand;
    case UCT_ATOMIC_OP_SWAP:
        return operand;
    default:
        if (old == operand) {
            std::memcpy(&old, asked.operands + asked.length, asked.length);
        }
        return old;
    }
}

// Returns the old value.
uint64_t carry_out(core& parts, const request& asked)
{
    static std::mutex among_workers;
    const std::lock_guard lock(among_workers);
    void* const word = reinterpret_cast<void*>(asked.address);
    uint64_t old = 0;
    parts.streams.copy(&old, word, asked.length);
    if (const uint64_t changed = outcome_of(asked, old); changed != old) {
        parts.streams.copy(word, &changed, asked.length);
    }
    return old;
}

// UCP then repeats the operation on a copy of the old value, and answers from that.
ucs_status_t on_request(uct_am_callback_t ucps, void* argument, void* data, size_t length,
                        unsigned flags) noexcept
{
    if (!driver_start::has_happened()) {
        return ucps(argument, data, length, flags);
    }
    const shared_instance<plugin_state> plugin(std::nullopt);
    core* const parts = plugin ? plugin->gpu_core.find() : nullptr;
    if (parts == nullptr ||
        !parts->memory.verify(static_cast<const request*>(data)->address).where.needs_engine()) {
        return ucps(argument, data, length, flags);
    }
    request asked{};
    std::memcpy(&asked, data, std::min(length, sizeof asked));
    uint64_t old = 0;
    try {
        old = carry_out(*parts, asked);
    } catch (const std::exception& failure) {
        end_process(format("ucx-ze: in a peer's atomic operation, %s", failure.what()),
                    ucp_habits::name);
    }
    asked.address = reinterpret_cast<uintptr_t>(&old);
    return ucps(argument, &asked, length, 0);
}

template <uct_am_callback_t abi::am_handler::*Which>
void wrap(abi::am_handler& handler)
{
    static uct_am_callback_t ucps = nullptr;
    ucps = std::exchange(handler.*Which,
                         [](void* argument, void* data, size_t length, unsigned flags) {
                             return on_request(ucps, argument, data, length, flags);
                         });
}

} // namespace

void take_over()
{
    auto& handler =
        *static_cast<abi::am_handler*>(ucx_library::symbol("ucp_am_handler_UCP_AM_ID_ATOMIC_REQ"));
    wrap<&abi::am_handler::cb>(handler);
    wrap<&abi::am_handler::proxy_cb>(handler);
}

} // namespace ucxze::ucp_atomics
