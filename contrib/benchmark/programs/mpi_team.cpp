// The ranks of an MPI job. MPI ends the job itself when a call fails.
#include "contrib/benchmark/programs/two_sided.h"

#define OMPI_SKIP_MPICXX
#include <mpi.h>

#include <exception>

namespace bench
{
namespace
{

class mpi_messages final : public two_sided_link
{
public:
    using two_sided_link::two_sided_link;

private:
    void receive(void* buffer, size_t size, unsigned from, int tag) override
    {
        MPI_Irecv(buffer, int(size), MPI_BYTE, int(from), tag, MPI_COMM_WORLD,
                  &requests_.emplace_back());
    }

    void send(const void* buffer, size_t size, unsigned to, int tag) override
    {
        MPI_Isend(buffer, int(size), MPI_BYTE, int(to), tag, MPI_COMM_WORLD,
                  &requests_.emplace_back());
    }

    void wait_for_all() override
    {
        MPI_Waitall(int(requests_.size()), requests_.data(), MPI_STATUSES_IGNORE);
        requests_.clear();
    }

    std::vector<MPI_Request> requests_;
};

class mpi_team final : public team
{
public:
    mpi_team()
    {
        int rank = 0;
        int ranks = 0;
        MPI_Init(nullptr, nullptr);
        MPI_Comm_rank(MPI_COMM_WORLD, &rank);
        MPI_Comm_size(MPI_COMM_WORLD, &ranks);
        own_index_ = rank;
        size_ = ranks;
    }

    /// A rank that has failed must not wait for the others.
    ~mpi_team() override
    {
        if (std::uncaught_exceptions() == 0) {
            MPI_Finalize();
        }
    }

    std::string broadcast(unsigned root, const std::string& bytes,
                          const std::function<void()>& /*meanwhile*/) override
    {
        std::string shared = bytes;
        int size = int(shared.size());
        MPI_Bcast(&size, 1, MPI_INT, int(root), MPI_COMM_WORLD);
        shared.resize(size);
        MPI_Bcast(shared.data(), size, MPI_BYTE, int(root), MPI_COMM_WORLD);
        MPI_Barrier(MPI_COMM_WORLD);
        return shared;
    }

    std::unique_ptr<link> mpi_link() override { return std::make_unique<mpi_messages>(*this); }
};

} // namespace

std::unique_ptr<team> join_team()
{
    return std::make_unique<mpi_team>();
}

} // namespace bench
