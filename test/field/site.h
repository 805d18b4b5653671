// One process's side of ze_ipc, here or in a peer that runs lambdas on request.
#pragma once

#include "test/support/support.h"

#include <map>

namespace ucxze::test
{

/// A registered buffer as another process knows it. Plain data, so that a lambda can capture it.
struct offer {
    byte_vector packed() const { return {key.begin(), key.begin() + key_size}; }

    uint64_t id = 0;
    size_t size = 0;
    uint64_t address = 0;
    uint64_t seed = 0;
    long key_size = 0;
    std::array<uint8_t, 128> key{};
};

class site
{
public:
    /// Registers the buffer, and keeps it until `free`.
    offer share(const app_buffer& buffer);
    const app_buffer& buffer(const offer& shared) const { return buffers_.at(shared.id); }
    void deregister(const offer& shared) { registrations_.erase(shared.id); }
    /// Deregisters as UCP does for a failed request.
    void invalidate(const offer& shared);
    /// Leaves the registration, as UCP's cache does.
    void free(const offer& shared) { buffers_.erase(shared.id); }

    ucs_status_t try_unpack(const offer& remote) const
    {
        return uct.unpack(remote.packed()).status();
    }
    /// Unpacks the key on first use, and keeps it until `release`.
    remote_start hold(const offer& remote);
    void release(const offer& remote) { keys_.erase(remote.id); }

    /// Transfers through the held key, or else a fresh one. Returns the route that it took.
    std::string transfer(rma_op direction, const app_buffer& local, const offer& remote) const;
    /// A get whose bytes are checked.
    std::string fetch(const offer& remote, memory_place to = ze_host) const;

    uct_stack uct{transport_id::ze_ipc};

private:
    std::map<uint64_t, app_buffer> buffers_;
    std::map<uint64_t, owned<uct_mem_h>> registrations_;
    std::map<uint64_t, remote_key> keys_;
};

/// A site in another process, which progresses its worker only inside a lambda.
class remote_site
{
public:
    explicit remote_site(const variable_list& variables = {},
                         const std::vector<std::string>& launcher = {});

    /// Runs `body(site&)` there. Its captures and its result must be plain data.
    template <class Body>
    auto call(Body body)
    {
        using result = decltype(body(std::declval<site&>()));
        request([](site& there, peer_channel& parent) {
            byte_vector closure = parent.receive_bytes();
            auto& received = *reinterpret_cast<Body*>(closure.data());
            if constexpr (std::is_void_v<result>) {
                received(there);
                parent.send_bytes({});
            } else {
                parent.send(received(there));
            }
        });
        peer.channel().send(body);
        if constexpr (std::is_void_v<result>) {
            peer.channel().receive_bytes();
        } else {
            return peer.channel().template receive<result>();
        }
    }

    offer share(memory_place place, size_t size);
    void free(const offer& shared);

    peer_process peer;
    iface_address address;

private:
    void request(void (*entry)(site&, peer_channel&));
};

/// An owner in another process, and an importer in this one.
struct site_pair {
    explicit site_pair(const variable_list& owner_variables = {},
                       const std::vector<std::string>& launcher = {});

    /// A get and a put with their bytes checked. Returns their route, or both if they differ.
    std::string round_trip(app_buffer local, offer& remote);
    std::string round_trip(memory_place local, offer& remote)
    {
        return round_trip({local, remote.size, 3}, remote);
    }
    /// The same with a new buffer of the owner's.
    std::string round_trip(memory_place local, memory_place remote, size_t size = mib + 1);

    remote_site owner;
    site here;
};

} // namespace ucxze::test
