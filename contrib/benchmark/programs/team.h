// The processes of one run, and how they agree on things outside the measured interface.
#pragma once

#include "contrib/benchmark/programs/point.h"

#include <functional>
#include <memory>
#include <string>

namespace bench
{

class link;

class team
{
public:
    virtual ~team() = default;

    /// Every process calls it and gets `root`'s bytes once all have. A process that has to wait
    /// calls `meanwhile` repeatedly, or sleeps if there is none.
    virtual std::string broadcast(unsigned root, const std::string& bytes,
                                  const std::function<void()>& meanwhile) = 0;
    /// Throws unless the team is an MPI job.
    virtual std::unique_ptr<link> mpi_link() = 0;

    unsigned own_index() const { return own_index_; }
    unsigned size() const { return size_; }
    unsigned process_of(place where) const { return where.rank % size_; }
    bool owns(place where) const { return process_of(where) == own_index_; }

protected:
    unsigned own_index_ = 0;
    unsigned size_ = 1;
};

/// Defined by socket_team.cpp in one program, and by mpi_team.cpp in the other.
std::unique_ptr<team> join_team();

} // namespace bench
