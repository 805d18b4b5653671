#include "test/mpi/table/scene.h"

#include <map>

namespace ucxze::test
{
namespace
{

/// Allocating takes longer than most cases.
allocation reused(memory_place place, size_t index, size_t size)
{
    static auto& kept =
        *new std::map<std::tuple<memory_kind, int, size_t>, std::pair<allocation, size_t>>;
    auto& [memory, capacity] = kept[{place.kind, place.device, index}];
    if (capacity < size) {
        memory = allocate(place, capacity = 2 * size);
    }
    return memory;
}

} // namespace

scene::~scene()
{
    for (MPI_Datatype& type : types_) {
        MPI_Type_free(&type);
    }
}

memory_place scene::place_of(size_t index) const
{
    const size_t turn = rank + index;
    const int device = int(turn / 2 + rank) % device_count();
    switch (how_) {
    case placing::host:
        return pageable;
    case placing::device:
        return {ze_device, rank % device_count()};
    case placing::every_kind:
        return {all_kinds[(turn + 3) % all_kinds.size()], device};
    default:
        return {(turn % 2 == 0) == (how_ == placing::device_and_host) ? ze_device : pageable,
                device};
    }
}

uint8_t* scene::buffer(size_t bytes)
{
    const memory_place place = place_of(buffers_.size());
    const size_t size = bytes + 2 * app_buffer::guard;
    app_buffer& made = buffers_.emplace_back(place, reused(place, buffers_.size(), size), size);
    made.fill(++fills_ * 1000 + rank);
    return made.data();
}

uint8_t* scene::buffer(const byte_vector& contents)
{
    uint8_t* const made = buffer(contents.size());
    buffers_.back().write(contents);
    return made;
}

uint8_t* scene::buffer(size_t count, MPI_Datatype type)
{
    MPI_Aint start = 0, extent = 0, true_start = 0, true_extent = 0;
    MPI_Type_get_extent(type, &start, &extent);
    MPI_Type_get_true_extent(type, &true_start, &true_extent);
    const MPI_Aint to_last = count > 0 ? MPI_Aint(count - 1) * extent : 0;
    const MPI_Aint lead = -std::min<MPI_Aint>(0, true_start + std::min<MPI_Aint>(to_last, 0));
    return buffer(lead + std::max<MPI_Aint>(0, true_start + true_extent +
                                                   std::max<MPI_Aint>(to_last, 0))) +
           lead;
}

void scene::refill()
{
    for (app_buffer& each : buffers_) {
        each.fill(++fills_ * 1000 + rank);
    }
}

MPI_Datatype scene::keep(MPI_Datatype type)
{
    MPI_Type_commit(&type);
    return types_.emplace_back(type);
}

void scene::note(const MPI_Status& status, MPI_Datatype type)
{
    int count = 0;
    MPI_Get_elements(&status, type, &count);
    note(count);
}

void scene::note_buffers()
{
    for (const app_buffer& each : buffers_) {
        byte_vector& bytes = contents_.emplace_back(each.read());
        EXPECT_HOLDS(each, bytes); // its guards
        for (size_t at = 0; holds_long_doubles_ && at < bytes.size(); ++at) {
            bytes[at] = at % 16 < 10 ? bytes[at] : 0;
        }
    }
}

void scene::expect_same_as(const scene& on_host) const
{
    EXPECT_EQ(notes_, on_host.notes_);
    for (size_t index = 0; index < contents_.size(); ++index) {
        EXPECT_EQ(difference(contents_[index], on_host.contents_.at(index)), "")
            << "on rank " << rank << ", buffer " << index << " in "
            << place_of(index % buffers_.size());
    }
}

void expect_as_on_host(const std::function<void(scene&)>& play)
{
    scene on_host(placing::host);
    play(on_host);
    on_host.note_buffers();
    for (const placing how : {placing::device, placing::device_and_host, placing::host_and_device,
                              placing::every_kind}) {
        TRACE("placing " << int(how));
        scene placed(how);
        play(placed);
        placed.note_buffers();
        placed.expect_same_as(on_host);
    }
}

void for_each_shape(const std::function<void(scene&, elements)>& play, bool only_dense)
{
    for (const int count : {0, 5, 16411}) {
        TRACE(count << " ints");
        expect_as_on_host([&](scene& stage) { play(stage, {count, MPI_INT}); });
    }
    for (const int count : only_dense ? std::vector<int>{} : std::vector{1, 7}) {
        TRACE(count << " vectors");
        expect_as_on_host([&](scene& stage) {
            play(stage, {count, stage.type(MPI_Type_vector, 3, 2, 5, MPI_INT)});
        });
    }
}

} // namespace ucxze::test
