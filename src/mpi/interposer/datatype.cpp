#include "mpi/interposer/datatype.h"

#include "base/util/error.h"

#include <climits>
#include <shared_mutex>
#include <span>
#include <unordered_map>

namespace ucxze::mpi
{
namespace
{

using numbers = std::span<const ptrdiff_t>;

// Calls keep(dimension, inner runs, their stride) from the fastest dimension outwards.
template <typename Keep>
run_list flatten_array(run_list runs, ptrdiff_t stride, numbers sizes, ptrdiff_t order, Keep keep)
{
    for (size_t step = 0; step < sizes.size(); ++step) {
        const size_t dimension = order == MPI_ORDER_C ? sizes.size() - 1 - step : step;
        runs = keep(dimension, runs, stride);
        stride *= sizes[dimension];
    }
    return runs;
}

run_list flatten_subarray(numbers given, const run_list& element, ptrdiff_t extent)
{
    const auto list = [&](size_t index) { return given.subspan(1 + index * given[0], given[0]); };
    return flatten_array(element, extent, list(0), given.back(),
                         [&](size_t dimension, const run_list& inner, ptrdiff_t stride) {
                             return inner.repeated(list(1)[dimension], stride,
                                                   list(2)[dimension] * stride);
                         });
}

run_list flatten_darray(numbers given, const run_list& element, ptrdiff_t extent)
{
    const auto list = [&](size_t index) { return given.subspan(3 + index * given[2], given[2]); };
    const numbers sizes = list(0), distributions = list(1), blocks = list(2), grid = list(3);
    return flatten_array(
        element, extent, sizes, given.back(),
        [&](size_t dimension, const run_list& inner, ptrdiff_t stride) {
            const ptrdiff_t size = sizes[dimension];
            if (distributions[dimension] == MPI_DISTRIBUTE_NONE) {
                return inner.repeated(size, stride);
            }
            ptrdiff_t position = given[1];
            for (const ptrdiff_t faster : grid.subspan(dimension + 1)) {
                position /= faster;
            }
            const ptrdiff_t ranks = grid[dimension];
            const ptrdiff_t block =
                blocks[dimension] != MPI_DISTRIBUTE_DFLT_DARG       ? blocks[dimension]
                : distributions[dimension] == MPI_DISTRIBUTE_CYCLIC ? 1
                                                                    : (size + ranks - 1) / ranks;
            const ptrdiff_t first = position % ranks * block;
            const ptrdiff_t cycle = ranks * block;
            const ptrdiff_t whole = size < first + block ? 0 : (size - first - block) / cycle + 1;
            const ptrdiff_t last = first + whole * cycle;
            run_list kept =
                inner.repeated(block, stride).repeated(whole, cycle * stride, first * stride);
            kept.append(inner, std::max<ptrdiff_t>(size - last, 0), stride, last * stride);
            return kept;
        });
}

run_list flatten(MPI_Datatype type, bool& has_padded_pairs)
{
    const type_contents made(type);
    has_padded_pairs |= made.is_padded_pair;
    if (made.types.empty()) {
        return run_list::contiguous(size_of(type));
    }
    const numbers given = made.numbers;
    const int how = made.combiner;
    run_list element = flatten(made.types[0].get(), has_padded_pairs);
    ptrdiff_t extent = extent_of(made.types[0].get());
    const bool counts_bytes = how == MPI_COMBINER_HVECTOR || how == MPI_COMBINER_HINDEXED ||
                              how == MPI_COMBINER_HINDEXED_BLOCK || how == MPI_COMBINER_STRUCT;
    const ptrdiff_t unit = counts_bytes ? 1 : extent;
    run_list runs;
    runs.may_span_allocations = counts_bytes && !made.is_padded_pair;
    switch (how) {
    case MPI_COMBINER_DUP:
    case MPI_COMBINER_RESIZED:
        return element;
    case MPI_COMBINER_CONTIGUOUS:
        return element.repeated(given[0], extent);
    case MPI_COMBINER_VECTOR:
    case MPI_COMBINER_HVECTOR:
        runs.append(element.repeated(given[1], extent), given[0], given[2] * unit);
        return runs;
    case MPI_COMBINER_INDEXED_BLOCK:
    case MPI_COMBINER_HINDEXED_BLOCK:
        for (const ptrdiff_t displacement : given.subspan(2)) {
            runs.append(element, given[1], extent, displacement * unit);
        }
        return runs;
    case MPI_COMBINER_INDEXED:
    case MPI_COMBINER_HINDEXED:
    case MPI_COMBINER_STRUCT:
        for (ptrdiff_t index = 0; index < given[0]; ++index) {
            if (how == MPI_COMBINER_STRUCT && index > 0) {
                element = flatten(made.types[index].get(), has_padded_pairs);
                extent = extent_of(made.types[index].get());
            }
            runs.append(element, given[1 + index], extent, given[1 + given[0] + index] * unit);
        }
        return runs;
    case MPI_COMBINER_SUBARRAY:
        return flatten_subarray(given, element, extent);
    case MPI_COMBINER_DARRAY:
        return flatten_darray(given, element, extent);
    default:
        throw error(UCS_ERR_UNSUPPORTED, format("a datatype has the unknown combiner %d", how));
    }
}

// Some number of each type, one after the other with no gap.
owned_type packed_struct(std::span<const std::pair<ptrdiff_t, MPI_Datatype>> members)
{
    std::vector<int> counts;
    std::vector<MPI_Aint> offsets;
    std::vector<MPI_Datatype> types;
    MPI_Aint size = 0;
    for (auto [left, type] : members) {
        for (; left > 0; left -= counts.back()) {
            counts.push_back(static_cast<int>(std::min<ptrdiff_t>(left, INT_MAX)));
            offsets.push_back(size);
            types.push_back(type);
            size += counts.back() * size_of(type);
        }
    }
    MPI_Datatype made = MPI_DATATYPE_NULL;
    if (types.size() <= 1) {
        check_mpi(PMPI_Type_contiguous(types.empty() ? 0 : counts[0],
                                       types.empty() ? MPI_BYTE : types[0], &made));
        return owned_type(made);
    }
    check_mpi(PMPI_Type_create_struct(static_cast<int>(types.size()), counts.data(), offsets.data(),
                                      types.data(), &made));
    const owned_type padded(made);
    check_mpi(PMPI_Type_create_resized(padded.get(), 0, size, &made));
    return owned_type(made);
}

owned_type make_packed_twin(MPI_Datatype type)
{
    const type_contents made(type);
    if (made.types.empty() && type_contents::is_predefined(type)) {
        return owned_type(type);
    }
    std::vector<owned_type> twins;
    std::vector<std::pair<ptrdiff_t, MPI_Datatype>> members;
    for (const owned_type& member : made.types) {
        const ptrdiff_t count = made.combiner == MPI_COMBINER_STRUCT
                                    ? made.numbers[1 + members.size()]
                                    : size_of(type) / std::max<ptrdiff_t>(size_of(member.get()), 1);
        members.emplace_back(count, twins.emplace_back(make_packed_twin(member.get())).get());
    }
    return packed_struct(members);
}

class known_types
{
public:
    static known_types& get()
    {
        static auto& only = *new known_types;
        return only;
    }

    std::shared_ptr<const datatype> find(MPI_Datatype handle)
    {
        const std::shared_lock lock(mutex_);
        const auto found = types_.find(handle);
        return found != types_.end() ? found->second : nullptr;
    }

    // No lock is held in a call to MPI, which may be freeing another type.
    std::shared_ptr<const datatype> add(MPI_Datatype handle)
    {
        const auto made = std::make_shared<const datatype>(handle);
        std::unique_lock lock(mutex_);
        const bool is_first = types_.try_emplace(handle, made).second;
        lock.unlock();
        if (is_first && !type_contents::is_predefined(handle)) {
            check_mpi(PMPI_Type_set_attr(handle, key(), nullptr));
        }
        return made;
    }

private:
    static int key()
    {
        static const int only = [] {
            int made = MPI_KEYVAL_INVALID;
            check_mpi(PMPI_Type_create_keyval(MPI_TYPE_NULL_COPY_FN, forget, &made, nullptr));
            return made;
        }();
        return only;
    }

    static int forget(MPI_Datatype handle, int /*key*/, void* /*value*/, void* /*state*/)
    {
        std::unique_lock lock(get().mutex_);
        const auto forgotten = get().types_.extract(handle);
        lock.unlock();
        return MPI_SUCCESS;
    }

    std::shared_mutex mutex_;
    std::unordered_map<MPI_Datatype, std::shared_ptr<const datatype>> types_;
};

} // namespace

std::shared_ptr<const datatype> datatype::of(MPI_Datatype handle)
{
    std::shared_ptr<const datatype> known = known_types::get().find(handle);
    return known ? known : known_types::get().add(handle);
}

datatype::datatype(MPI_Datatype handle) : extent(extent_of(handle)), handle_(handle)
{
    element = flatten(handle, has_padded_pairs);
    MPI_Aint start = 0;
    MPI_Aint length = 0;
    check_mpi(PMPI_Type_get_true_extent(handle, &start, &length));
    true_start = start;
    true_end = start + length;
}

bool datatype::is_dense() const
{
    return element.runs.size() == 1 && element.runs[0].offset == 0 &&
           element.runs[0].width == extent && element.size == extent;
}

MPI_Datatype datatype::packed_twin() const
{
    if (is_dense()) {
        return handle_;
    }
    std::call_once(made_twin_, [this] {
        twin_ = make_packed_twin(handle_);
        MPI_Datatype made = twin_.get();
        check_mpi(PMPI_Type_commit(&made));
    });
    return twin_.get();
}

} // namespace ucxze::mpi
