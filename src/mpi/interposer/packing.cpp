// Packing and unpacking, and buffers for buffered sends. MPI does all that with the CPU.
#include "mpi/interposer/intercept.h"

namespace ucxze::mpi
{
namespace
{

// `real` takes the elements, their type, the packed buffer and its size. `Way` is what it does with
// the packed buffer.
template <typename Call, use Way, typename Elements, typename Packed, typename Size, typename Real>
int convert(mpi_object on, Elements* elements, ptrdiff_t count, MPI_Datatype type, Packed* buffer,
            Size size, Size* position, Real real)
{
    core* const parts = gpu_core();
    if (parts == nullptr || position == nullptr || *position < 0 || *position >= size ||
        count <= 0 || type == MPI_DATATYPE_NULL) {
        return real(elements, type, buffer, size);
    }
    return raising_failures(Call::name, on, [&] {
        staging typed(*parts);
        staging plain(*parts);
        // No representation of a type is twice its size, whatever header it has.
        constexpr ptrdiff_t header = 1024;
        const Size start = *position;
        const block used{
            start, std::min<ptrdiff_t>(size - start, 2 * count * size_of(type) + header), Way};
        MPI_Datatype bytes = MPI_BYTE;
        plain.add(buffer, bytes, {1, [&used](size_t) { return used; }}, packed);
        typed.add(elements, count, type, Way == use::read ? use::write : use::read, packed);
        (Way == use::read ? plain : typed).download();
        const int result = real(elements, type, buffer, static_cast<Size>(start + used.count));
        if (result == MPI_SUCCESS) {
            Way == use::read ? typed.upload() : plain.upload(*position - start);
        }
        return result;
    });
}

template <typename Call, typename Count>
int pack(const void* elements, Count count, MPI_Datatype type, void* buffer, Count size,
         Count* position, MPI_Comm comm)
{
    return convert<Call, use::write>(
        mpi_object::comm(comm), elements, count, type, buffer, size, position,
        [&](const void* from, MPI_Datatype as, void* to, Count room) {
            return Call::real(from, count, as, to, room, position, comm);
        });
}

template <typename Call, typename Count>
int unpack(const void* buffer, Count size, Count* position, void* elements, Count count,
           MPI_Datatype type, MPI_Comm comm)
{
    return convert<Call, use::read>(
        mpi_object::comm(comm), elements, count, type, buffer, size, position,
        [&](void* to, MPI_Datatype as, const void* from, Count room) {
            return Call::real(from, room, position, to, count, as, comm);
        });
}

template <typename Call, typename Count, typename Size>
int pack_external(const char* representation, const void* elements, Count count, MPI_Datatype type,
                  void* buffer, Size size, Size* position)
{
    return convert<Call, use::write>(
        mpi_object::world(), elements, count, type, buffer, size, position,
        [&](const void* from, MPI_Datatype as, void* to, Size room) {
            return Call::real(representation, from, count, as, to, room, position);
        });
}

template <typename Call, typename Count, typename Size>
int unpack_external(const char* representation, const void* buffer, Size size, Size* position,
                    void* elements, Count count, MPI_Datatype type)
{
    return convert<Call, use::read>(
        mpi_object::world(), elements, count, type, buffer, size, position,
        [&](void* to, MPI_Datatype as, const void* from, Size room) {
            return Call::real(representation, from, room, position, to, count, as);
        });
}

// MPI gets host memory in place of a GPU's. The standard leaves the contents undefined.
struct substitutes {
    struct entry {
        std::unique_ptr<std::byte[]> host;
        void* original;
    };
    std::mutex mutex;
    std::map<void*, entry> by_address;

    static substitutes& get()
    {
        static auto& only = *new substitutes;
        return only;
    }
};

template <typename Call, typename Size, typename... Owner>
int attach_substitute(void* buffer, Size size, Owner... owner)
{
    core* const parts = gpu_core();
    mpi_object on = mpi_object::world();
    return raising_failures(Call::name, on, [&] {
        if (parts == nullptr || size <= 0 ||
            !parts->memory.verify(reinterpret_cast<uintptr_t>(buffer)).where.needs_engine()) {
            return Call::real(owner..., buffer, size);
        }
        auto host = std::make_unique_for_overwrite<std::byte[]>(size);
        void* const address = host.get();
        const int result = Call::real(owner..., address, size);
        if (result == MPI_SUCCESS) {
            const std::lock_guard lock(substitutes::get().mutex);
            substitutes::get().by_address[address] = {std::move(host), buffer};
        }
        return result;
    });
}

int restore_original(int result, void* detached)
{
    substitutes& all = substitutes::get();
    const std::lock_guard lock(all.mutex);
    if (result == MPI_SUCCESS) {
        void*& address = *static_cast<void**>(detached);
        const auto found = all.by_address.extract(address);
        address = found ? found.mapped().original : address;
    }
    return result;
}

template <typename Call, typename Size>
int attach(void* buffer, Size size)
{
    return attach_substitute<Call>(buffer, size);
}

template <typename Call, typename Owner, typename Size>
int attach_to(Owner owner, void* buffer, Size size)
{
    return attach_substitute<Call>(buffer, size, owner);
}

template <typename Call, typename Size>
int detach(void* address, Size* size)
{
    return restore_original(Call::real(address, size), address);
}

template <typename Call, typename Owner, typename Size>
int detach_from(Owner owner, void* address, Size* size)
{
    return restore_original(Call::real(owner, address, size), address);
}

} // namespace

void add_packing_wrappers(calls::wrapper_table& table)
{
    UCXZE_PACKING_CALLS(UCXZE_ADD_WRAPPER)
}

} // namespace ucxze::mpi
