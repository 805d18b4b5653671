// A case of the table makes some MPI calls on a scene's buffers. It is played once on host memory,
// and once for each placement on the GPU's; all must end with the same bytes everywhere.
#pragma once

#include "test/mpi/ranks.h"

#include <deque>

namespace ucxze::test
{

inline MPI_Comm world = MPI_COMM_WORLD;

inline int next_rank()
{
    return (rank + 1) % ranks;
}

inline int previous_rank()
{
    return (rank + ranks - 1) % ranks;
}

enum class placing { host, device, device_and_host, host_and_device, every_kind };

class scene
{
public:
    explicit scene(placing how) : how_(how) {}
    scene(const scene&) = delete;
    ~scene();

    /// With the same bytes in each play, and other ones on each rank.
    uint8_t* buffer(size_t bytes);
    uint8_t* buffer(const byte_vector& contents);
    /// For that many elements, where the type's first byte may lie before its address.
    uint8_t* buffer(size_t count, MPI_Datatype type);
    /// Gives every buffer other bytes.
    void refill();

    /// Commits it, and frees it at the end.
    MPI_Datatype keep(MPI_Datatype type);
    template <class Make, class... Arguments>
    MPI_Datatype type(Make make, Arguments... arguments)
    {
        MPI_Datatype made = MPI_DATATYPE_NULL;
        make(arguments..., &made);
        return keep(made);
    }

    /// These must be the same in each play too.
    void note(int64_t value) { notes_.push_back(value); }
    void note(const MPI_Status& status, MPI_Datatype type);
    /// The buffers as they are now.
    void note_buffers();
    /// Of each 16 bytes, only the first 10 count from now on, and the int of a pair.
    void holds_long_doubles() { holds_long_doubles_ = true; }

    void expect_same_as(const scene& on_host) const;

private:
    memory_place place_of(size_t index) const;

    const placing how_;
    std::deque<app_buffer> buffers_;
    uint64_t fills_ = 0;
    std::vector<MPI_Datatype> types_;
    std::vector<int64_t> notes_;
    std::vector<byte_vector> contents_;
    bool holds_long_doubles_ = false;
};

void expect_as_on_host(const std::function<void(scene&)>& play);

/// Elements of `type`, as one call passes them.
struct elements {
    int count;
    MPI_Datatype type;
};

/// None, few and many ints: without gaps and, unless `only_dense`, with.
void for_each_shape(const std::function<void(scene&, elements)>& play, bool only_dense = false);

} // namespace ucxze::test
