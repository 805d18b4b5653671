#include "mpi/interposer/node_comm.h"

#include "mpi/interposer/announcement.h"
#include "mpi/interposer/intercept.h"
#include "mpi/interposer/peers.h"

#include <cstring>
#include <numeric>

namespace ucxze::mpi::node_comm
{
namespace
{

constexpr size_t most_ranks = 256;

struct attribute {
    bool is_possible;
    MPI_Comm own = MPI_COMM_NULL;
};

// Any other failure could give this rank another answer than the rest.
bool has_announced(int world_rank)
{
    errno = ECONNREFUSED;
    const int fd = announcement::open_socket(world_rank, connect);
    if (fd < 0 && errno != ECONNREFUSED) {
        throw error(UCS_ERR_IO_ERROR, format("no socket can be made: %s", std::strerror(errno)));
    }
    return fd >= 0 && close(fd) == 0;
}

// If one is missing for any rank, then one is for each: itself, or a rank on another node.
bool have_all_announced(MPI_Comm comm)
{
    const peers group = peers::in(comm);
    int has_world = 0;
    check_mpi(PMPI_Initialized(&has_world));
    if (has_world == 0 || group.is_inter || group.local_size < 2 || group.local_size > most_ranks) {
        return false;
    }
    std::vector<int> ranks(group.local_size);
    std::vector<int> in_world(ranks.size());
    std::iota(ranks.begin(), ranks.end(), 0);
    MPI_Group members = MPI_GROUP_NULL;
    MPI_Group world = MPI_GROUP_NULL;
    check_mpi(PMPI_Comm_group(comm, &members));
    check_mpi(PMPI_Comm_group(MPI_COMM_WORLD, &world));
    check_mpi(PMPI_Group_translate_ranks(members, static_cast<int>(ranks.size()), ranks.data(),
                                         world, in_world.data()));
    PMPI_Group_free(&members);
    PMPI_Group_free(&world);
    return std::ranges::all_of(
        in_world, [](int rank) { return rank != MPI_UNDEFINED && has_announced(rank); });
}

int forget(MPI_Comm /*comm*/, int /*key*/, void* value, void* /*state*/)
{
    const std::unique_ptr<attribute> known(static_cast<attribute*>(value));
    int is_finalized = 0;
    PMPI_Finalized(&is_finalized);
    return known->own != MPI_COMM_NULL && is_finalized == 0 ? PMPI_Comm_free(&known->own)
                                                            : MPI_SUCCESS;
}

attribute& attribute_of(MPI_Comm comm)
{
    static const int key = [] {
        int made = MPI_KEYVAL_INVALID;
        check_mpi(PMPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, forget, &made, nullptr));
        return made;
    }();
    void* value = nullptr;
    int is_known = 0;
    check_mpi(PMPI_Comm_get_attr(comm, key, static_cast<void*>(&value), &is_known));
    if (is_known == 0) {
        value = new attribute{have_all_announced(comm)};
        check_mpi(PMPI_Comm_set_attr(comm, key, value));
    }
    return *static_cast<attribute*>(value);
}

} // namespace

bool is_possible(MPI_Comm comm)
{
    return comm != MPI_COMM_NULL && attribute_of(comm).is_possible;
}

MPI_Comm of(MPI_Comm comm)
{
    MPI_Comm& own = attribute_of(comm).own;
    if (own == MPI_COMM_NULL) {
        // A duplicate would run the application's callbacks for its attributes.
        check_mpi(PMPI_Comm_split(comm, 0, 0, &own));
        check_mpi(PMPI_Comm_set_errhandler(own, MPI_ERRORS_RETURN));
    }
    return own;
}

bool holds_on_all(MPI_Comm comm, bool holds)
{
    int all = holds ? 1 : 0;
    check_mpi(calls::Allreduce::real(MPI_IN_PLACE, &all, 1, MPI_INT, MPI_MIN, comm));
    return all != 0;
}

} // namespace ucxze::mpi::node_comm
