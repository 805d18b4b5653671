#include "test/support/owner.h"

#include <map>

namespace ucxze::test
{
namespace
{

struct request {
    enum { offer, withdraw, compare } action;
    memory_place place = {};
    size_t size = 0;
    size_t misalignment = 0;
    uint64_t address = 0;
    uint64_t seed = 0;
};

struct registered_buffer {
    app_buffer buffer;
    owned<uct_mem_h> memh;
};

void serve(peer_channel& parent)
{
    const uct_stack uct(transport_id::ze_ipc);
    parent.send_bytes(uct.address().device);
    parent.send_bytes(uct.address().iface);
    std::map<uint64_t, registered_buffer> buffers;
    while (!parent.has_ended()) {
        const auto asked = parent.receive<request>();
        if (asked.action == request::offer) {
            const app_buffer buffer(asked.place, asked.size, asked.misalignment);
            auto memh = uct.register_memory(buffer);
            parent.send(buffer.address());
            parent.send(buffer.seed());
            parent.send_bytes(uct.pack(memh.get()));
            buffers.emplace(buffer.address(), registered_buffer{buffer, std::move(memh)});
        } else if (asked.action == request::withdraw) {
            buffers.erase(asked.address);
            parent.barrier();
        } else {
            const std::string verdict = buffers.at(asked.address).buffer.mismatch(asked.seed);
            parent.send_bytes({verdict.begin(), verdict.end()});
        }
    }
}

} // namespace

memory_owner::memory_owner(const variable_list& variables, const std::vector<std::string>& launcher)
    : peer_([](peer_channel& parent) { serve(parent); }, variables, launcher)
{
    address_.device = peer_.channel().receive_bytes();
    address_.iface = peer_.channel().receive_bytes();
}

offered_buffer memory_owner::offer(memory_place place, size_t size, size_t misalignment)
{
    peer_channel& channel = peer_.channel();
    channel.send(request{request::offer, place, size, misalignment});
    return {place, size, channel.receive<uint64_t>(), channel.receive<uint64_t>(),
            channel.receive_bytes()};
}

void memory_owner::withdraw(const offered_buffer& buffer)
{
    peer_.channel().send(request{.action = request::withdraw, .address = buffer.address});
    peer_.channel().barrier();
}

std::string memory_owner::mismatch(const offered_buffer& buffer, uint64_t seed)
{
    peer_.channel().send(
        request{.action = request::compare, .address = buffer.address, .seed = seed});
    const byte_vector verdict = peer_.channel().receive_bytes();
    return {verdict.begin(), verdict.end()};
}

} // namespace ucxze::test
