#include "test/field/site.h"

#include "test/field/field.h"
#include "ucx/abi.h"

namespace ucxze::test
{
namespace
{

using entry_point = void (*)(site&, peer_channel&);

void serve(peer_channel& parent)
{
    site there;
    parent.send_bytes(there.uct.address().device);
    parent.send_bytes(there.uct.address().iface);
    while (!parent.has_ended()) {
        // Each process has its own load address.
        const uintptr_t entry = reinterpret_cast<uintptr_t>(&serve) + parent.receive<uintptr_t>();
        reinterpret_cast<entry_point>(entry)(there, parent);
    }
}

} // namespace

offer site::share(const app_buffer& buffer)
{
    offer made{fresh_seed(), buffer.size(), buffer.address(), buffer.seed()};
    buffers_.emplace(made.id, buffer);
    const auto& memh = registrations_[made.id] = uct.register_memory(buffer);
    const byte_vector packed = uct.pack(memh.get());
    for (const uint8_t byte : packed) {
        made.key.at(made.key_size++) = byte;
    }
    return made;
}

void site::invalidate(const offer& shared)
{
    using request = abi::mem_dereg_params;
    counted_completion completion;
    const request params{request::field_memh | request::field_flags | request::field_completion,
                         request::flag_invalidate, registrations_.at(shared.id).release(),
                         &completion};
    CHECKED(abi::uct_md_mem_dereg_v2(uct.md(), &params));
    EXPECT_EQ(completion.calls, 1);
}

remote_start site::hold(const offer& remote)
{
    const auto held = keys_.try_emplace(remote.id, uct.component(), remote.packed()).first;
    return {remote.address, held->second.get()};
}

std::string site::transfer(rma_op direction, const app_buffer& local, const offer& remote) const
{
    std::optional<remote_key> fresh;
    const remote_key& key = keys_.contains(remote.id)
                                ? keys_.at(remote.id)
                                : fresh.emplace(uct.component(), remote.packed());
    const traffic carried(transport_id::ze_ipc);
    EXPECT_OK(uct.transfer(direction, local, {remote.address, key.get()}));
    EXPECT_EQ(carried.bytes(), local.size());
    return routes_in(carried);
}

std::string site::fetch(const offer& remote, memory_place to) const
{
    const app_buffer local(to, remote.size);
    std::string route = transfer(rma_op::get, local, remote);
    EXPECT_HOLDS(local, remote.seed);
    return route;
}

remote_site::remote_site(const variable_list& variables, const std::vector<std::string>& launcher)
    : peer([](peer_channel& parent) { serve(parent); }, variables, launcher),
      address{peer.channel().receive_bytes(), peer.channel().receive_bytes()}
{
}

void remote_site::request(entry_point entry)
{
    peer.channel().send(reinterpret_cast<uintptr_t>(entry) - reinterpret_cast<uintptr_t>(&serve));
}

offer remote_site::share(memory_place place, size_t size)
{
    return call([=](site& there) { return there.share({place, size, size % 5}); });
}

void remote_site::free(const offer& shared)
{
    call([=](site& there) { there.free(shared); });
}

site_pair::site_pair(const variable_list& owner_variables, const std::vector<std::string>& launcher)
    : owner(owner_variables, launcher)
{
    here.uct.connect(owner.address);
}

std::string site_pair::round_trip(app_buffer local, offer& remote)
{
    const std::string get_route = here.transfer(rma_op::get, local, remote);
    EXPECT_HOLDS(local, remote.seed);
    local.fill();
    const std::string put_route = here.transfer(rma_op::put, local, remote);
    remote.seed = local.seed();
    EXPECT_TRUE(owner.call([=](site& there) {
        return there.buffer(remote).mismatch(remote.seed).empty();
    })) << "the put left wrong bytes";
    return get_route == put_route ? get_route : "get: " + get_route + ", put: " + put_route;
}

std::string site_pair::round_trip(memory_place local, memory_place remote, size_t size)
{
    offer shared = owner.share(remote, size);
    return round_trip(local, shared);
}

} // namespace ucxze::test
