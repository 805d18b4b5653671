// A peer that owns device memory and offers it through ze_ipc. It never progresses its worker.
#pragma once

#include "test/support/peer.h"
#include "test/support/uct.h"

namespace ucxze::test
{

struct offered_buffer {
    memory_place place;
    size_t size = 0;
    uint64_t address = 0;
    uint64_t seed = 0;
    byte_vector key;
};

class memory_owner
{
public:
    explicit memory_owner(const variable_list& variables = {},
                          const std::vector<std::string>& launcher = {});

    peer_process& peer() { return peer_; }
    const iface_address& address() const { return address_; }

    /// Allocates, fills and registers a buffer.
    offered_buffer offer(memory_place place, size_t size, size_t misalignment = 0);
    /// Deregisters and frees it.
    void withdraw(const offered_buffer& buffer);
    /// Empty if the owner finds that seed's pattern in it.
    std::string mismatch(const offered_buffer& buffer, uint64_t seed);

private:
    peer_process peer_;
    iface_address address_;
};

} // namespace ucxze::test
