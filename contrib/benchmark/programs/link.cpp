#include "contrib/benchmark/programs/link.h"

namespace bench
{

remote_arena::remote_arena(const link_setup& setup, const flow& route,
                           const std::function<std::string(const arena&)>& pack)
{
    one_sided_ends ends(route);
    if (setup.processes.owns(ends.remote)) {
        const arena& own = setup.memory.at(ends.remote, ends.remote_role);
        base_ = reinterpret_cast<uint64_t>(own.base);
        packed_key_ = pack(own);
    }
    unsigned owner = setup.processes.process_of(ends.remote);
    base_ = std::stoull(setup.processes.broadcast(owner, std::to_string(base_), {}));
    packed_key_ = setup.processes.broadcast(owner, packed_key_, {});
}

std::unique_ptr<link> make_link(const link_setup& setup)
{
    const std::string& interface = setup.first.interface;
    if (interface == "uct") {
        return uct_link(setup);
    }
    if (interface == "tag") {
        return tag_link(setup);
    }
    if (interface == "rma") {
        return rma_link(setup);
    }
    return interface == "mpi" ? setup.processes.mpi_link() : raw_link(setup);
}

} // namespace bench
