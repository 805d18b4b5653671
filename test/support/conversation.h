// Two processes that move buffers through UCP, and check the bytes and who carried them.
#pragma once

#include "test/support/ucp.h"

namespace ucxze::test
{

enum class operation { tag, active_message, put, get };

inline constexpr std::array all_operations{operation::tag, operation::active_message,
                                           operation::put, operation::get};
inline constexpr std::array operation_names{"tag", "active message", "put", "get"};

struct carried {
    uint64_t by_copy;
    uint64_t by_ipc;
    uint64_t by_gpu; ///< of either, leaving out plain memcpy
};

/// One process's half of a conversation. Rank 0 starts each operation.
class conversation
{
public:
    conversation(peer_channel& channel, int rank, ucp_options options = {})
        : channel_(channel), rank_(rank), ucp_(channel, options)
    {
    }

    const ucp_stack& ucp() const { return ucp_; }

    /// Moves a fresh buffer and checks it. Returns the bytes that both ranks' plugins carried.
    carried move(operation how, memory_place to, memory_place from, size_t size);
    /// The same with this rank's own buffer, which is the source or the destination.
    carried move(operation how, const app_buffer& buffer);

private:
    bool is_source(operation how) const { return (rank_ == 0) == (how != operation::get); }
    ucs_status_t run(operation how, const app_buffer& buffer);

    peer_channel& channel_;
    int rank_;
    ucp_stack ucp_;
};

/// Every operation between device buffers must go through the host, on ze_copy alone.
void expect_staging(conversation& talk);

} // namespace ucxze::test
