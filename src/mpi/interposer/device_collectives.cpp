#include "mpi/interposer/device_collectives.h"

#include "base/memory/allocate.h"
#include "base/util/log.h"
#include "mpi/interposer/intercept.h"
#include "mpi/interposer/kernel_operation.h"
#include "mpi/interposer/node_comm.h"
#include "mpi/interposer/peers.h"
#include "mpi/interposer/type_contents.h"

#include <list>

namespace ucxze::mpi::device_collectives
{
namespace
{

// Messages on our own communicator. A failure is noted and the exchange goes on, so that no rank is
// left waiting.
class messages
{
public:
    messages(MPI_Comm comm, int tag) : comm_(comm), tag_(tag) {}

    void send(const std::byte* from, size_t bytes, size_t peer)
    {
        post(calls::Isend::real<const void*, int, MPI_Datatype, int, int, MPI_Comm, MPI_Request*>,
             from, bytes, peer);
    }
    void receive(std::byte* to, size_t bytes, size_t peer)
    {
        post(calls::Irecv::real<void*, int, MPI_Datatype, int, int, MPI_Comm, MPI_Request*>, to,
             bytes, peer);
    }
    void wait()
    {
        for (MPI_Request& each : requests_) {
            note(calls::Wait::real(&each, MPI_STATUS_IGNORE));
        }
        requests_.clear();
    }

private:
    static void note(int result)
    {
        if (result != MPI_SUCCESS) {
            failure_trap::note_failure();
        }
    }

    template <typename Function, typename Byte>
    void post(Function function, Byte* address, size_t bytes, size_t peer)
    {
        constexpr size_t longest = 1 << 30;
        for (size_t done = 0; done < bytes; done += longest) {
            note(function(address + done, static_cast<int>(std::min(longest, bytes - done)),
                          MPI_BYTE, static_cast<int>(peer), tag_, comm_,
                          &requests_.emplace_back(MPI_REQUEST_NULL)));
        }
    }

    MPI_Comm comm_;
    int tag_;
    std::vector<MPI_Request> requests_;
};

// Starting with the next rank, so that not all turn to the same one.
template <typename Visit>
void for_each_other(const peers& group, Visit visit)
{
    for (size_t distance = 1; distance < group.local_size; ++distance) {
        visit((group.rank + distance) % group.local_size);
    }
}

// Device memory for the other ranks' inputs. It is kept for the next call.
class scratch
{
public:
    static constexpr size_t half = 16 << 20;

    scratch(core& parts, const device& gpu)
    {
        const std::lock_guard lock(spare().mutex);
        const auto found = std::ranges::find(
            spare().buffers, &gpu, [](const auto& each) { return each.memory().where.owner; });
        if (found != spare().buffers.end()) {
            held_.splice(held_.end(), spare().buffers, found);
        } else {
            held_.emplace_back(parts.memory, allocate_for_export(gpu, 2 * half));
        }
    }
    scratch(const scratch&) = delete;
    scratch& operator=(const scratch&) = delete;
    ~scratch()
    {
        const std::lock_guard lock(spare().mutex);
        spare().buffers.splice(spare().buffers.end(), held_);
    }

    std::byte* half_for(size_t step) const { return held_.front().address() + step % 2 * half; }
    const device& gpu() const { return *held_.front().memory().where.owner; }

    static void free_all() { spare().buffers.clear(); }

private:
    struct spare_list {
        std::mutex mutex;
        std::list<own_buffer> buffers;
    };
    static spare_list& spare()
    {
        static auto& only = *new spare_list;
        return only;
    }

    std::list<own_buffer> held_;
};

// Each rank reduces one share of the elements, in steps, and the next step's inputs arrive
// meanwhile. An element is reduced once, in the order of the ranks, so all get the same bits.
class shared_reduction
{
public:
    static constexpr int to_owner = -101;

    // Share n starts at element `starts[n]`; one more is the end. `root` gets them all.
    shared_reduction(const reduce_call& call, kernel_operation operation, peers group,
                     std::vector<size_t> starts, int root)
        : call_(call), operation_(operation), group_(std::move(group)), starts_(std::move(starts)),
          root_(root), slot_(scratch::half / group_.local_size / 256 * 256),
          input_(static_cast<const std::byte*>(call.sent == MPI_IN_PLACE ? call.result : call.sent))
    {
    }

    // Whether this rank's buffers allow it.
    bool prepare(core& parts)
    {
        const device* const gpu = operation_.device_for(parts, input_, starts_.back());
        const size_t results = root_ == to_owner ? starts_[group_.rank + 1] - starts_[group_.rank]
                               : gets_all(group_.rank) ? starts_.back()
                                                       : 0;
        if (gpu == nullptr ||
            (results > 0 && operation_.device_for(parts, call_.result, results) != gpu)) {
            return false;
        }
        scratch_.emplace(parts, *gpu);
        return true;
    }

    void run(core& parts, MPI_Comm own)
    {
        size_t steps = 0;
        for (size_t rank = 0; rank < group_.local_size; ++rank) {
            while (piece_of(rank, steps).bytes > 0) {
                ++steps;
            }
        }
        std::array inputs{messages(own, 0), messages(own, 0)};
        std::array results{messages(own, 1), messages(own, 1)};
        post_inputs(inputs[0], 0);
        for (size_t step = 0; step < steps; ++step) {
            post_inputs(inputs[(step + 1) % 2], step + 1);
            inputs[step % 2].wait();
            results[step % 2].wait();
            try {
                reduce_piece(parts, step);
            } catch (const std::exception& failure) {
                report_failure(call_.name, failure);
            }
            post_results(results[step % 2], step);
        }
        results[0].wait();
        results[1].wait();
    }

private:
    struct piece {
        size_t offset;
        size_t bytes;
    };

    bool gets_all(size_t rank) const
    {
        return root_ == reduce_call::to_all || root_ == static_cast<int>(rank);
    }

    piece piece_of(size_t rank, size_t step) const
    {
        const size_t end = starts_[rank + 1] * operation_.extent();
        const size_t offset = std::min(end, starts_[rank] * operation_.extent() + step * slot_);
        return {offset, std::min(slot_, end - offset)};
    }

    std::byte* slot_of(size_t rank, size_t step) const
    {
        return scratch_->half_for(step) + rank * slot_;
    }

    std::byte* own_result(size_t step) const
    {
        auto* const result = static_cast<std::byte*>(call_.result);
        return root_ == to_owner       ? result + step * slot_
               : gets_all(group_.rank) ? result + piece_of(group_.rank, step).offset
                                       : slot_of(group_.rank, step);
    }

    void post_inputs(messages& posted, size_t step) const
    {
        for_each_other(group_, [&](size_t peer) {
            posted.receive(slot_of(peer, step), piece_of(group_.rank, step).bytes, peer);
            const piece theirs = piece_of(peer, step);
            posted.send(input_ + theirs.offset, theirs.bytes, peer);
        });
    }

    void post_results(messages& posted, size_t step) const
    {
        for_each_other(group_, [&](size_t peer) {
            if (const piece theirs = piece_of(peer, step); gets_all(group_.rank)) {
                posted.receive(static_cast<std::byte*>(call_.result) + theirs.offset, theirs.bytes,
                               peer);
            }
            if (gets_all(peer)) {
                posted.send(own_result(step), piece_of(group_.rank, step).bytes, peer);
            }
        });
    }

    void reduce_piece(core& parts, size_t step) const
    {
        const piece own = piece_of(group_.rank, step);
        if (own.bytes == 0) {
            return;
        }
        const reduction work{.type = operation_.element,
                             .op = operation_.op,
                             .count = own.bytes / operation_.extent(),
                             .result = own_result(step),
                             .own = input_ + own.offset,
                             .others = slot_of(0, step),
                             .pitch = slot_,
                             .inputs = group_.local_size,
                             .own_position = static_cast<size_t>(group_.rank)};
        if (!parts.streams.borrow()->reduce(scratch_->gpu(), work)) {
            reduce_on_host(parts, work);
        }
    }

    // While no kernel can be launched. The order is the kernel's, so the bits are too.
    void reduce_on_host(core& parts, const reduction& work) const
    {
        const size_t bytes = work.bytes();
        const host_buffers::buffer host = parts.buffers.acquire(work.inputs * bytes);
        const copy_streams::loan copies = parts.streams.borrow();
        for (size_t position = 0; position < work.inputs; ++position) {
            copies->post(host.get() + position * bytes, work.input(position), bytes);
        }
        copies->finish();
        std::byte* so_far = host.get();
        for (size_t position = 1; position < work.inputs; ++position, so_far += bytes) {
            check_mpi(calls::Reduce_local::real(
                so_far, so_far + bytes, static_cast<int>(work.count), call_.type, call_.op));
        }
        copies->post(work.result, so_far, bytes);
        copies->finish();
    }

    const reduce_call& call_;
    const kernel_operation operation_;
    const peers group_;
    const std::vector<size_t> starts_;
    const int root_;
    const size_t slot_;
    const std::byte* const input_;
    std::optional<scratch> scratch_;
};

// Every block is on its way at once, so that the copies overlap or share a launch.
class block_exchange
{
public:
    block_exchange(const exchange_call& call, size_t block, bool is_same_block)
        : call_(call), group_(peers::in(call.comm)), block_(block),
          sent_pitch_(is_same_block ? 0 : block), buffer_(static_cast<std::byte*>(call.buffer)),
          is_in_place_(call.sent == MPI_IN_PLACE),
          sent_(is_in_place_ ? buffer_ + group_.rank * block
                             : static_cast<const std::byte*>(call.sent))
    {
    }

    bool prepare(core& parts) const
    {
        const auto is_on_device = [&parts](const void* buffer, MPI_Datatype type) {
            return type != MPI_DATATYPE_NULL && datatype::of(type)->is_dense() &&
                   parts.memory.verify(reinterpret_cast<uintptr_t>(buffer)).where.kind ==
                       memory_kind::device;
        };
        return is_on_device(buffer_, call_.type) &&
               (is_in_place_ ? sent_pitch_ == 0
                             : is_on_device(sent_, call_.sent_type) &&
                                   static_cast<size_t>(call_.sent_count *
                                                       size_of(call_.sent_type)) == block_);
    }

    void run(core& parts, MPI_Comm own) const
    {
        messages posted(own, 0);
        for_each_other(group_, [&](size_t peer) {
            posted.receive(buffer_ + peer * block_, block_, peer);
            posted.send(sent_ + peer * sent_pitch_, block_, peer);
        });
        try {
            const copy_streams::loan copies = parts.streams.borrow();
            copies->post(buffer_ + group_.rank * block_, sent_ + group_.rank * sent_pitch_,
                         is_in_place_ ? 0 : block_);
            copies->progress();
            posted.wait();
            copies->finish();
        } catch (const std::exception& failure) {
            report_failure(call_.name, failure);
            posted.wait();
        }
    }

private:
    const exchange_call& call_;
    const peers group_;
    const size_t block_;
    const size_t sent_pitch_;
    std::byte* const buffer_;
    const bool is_in_place_;
    const std::byte* const sent_;
};

template <typename Collective>
bool is_prepared(core* parts, Collective& collective)
try {
    return parts != nullptr && mpi_reaches_gpu_memory() && collective.prepare(*parts);
} catch (const error& failure) {
    ucs_debug("ucx-ze: a collective is staged: %s", failure.what());
    return false;
}

// `make` returns the collective or nothing, as it does on every other rank.
template <typename Make>
std::optional<int> if_all_agree(std::string_view name, MPI_Comm comm, Make make)
{
    bool has_run = false;
    mpi_object on = mpi_object::comm(comm);
    const int result = raising_failures(name, on, [&] {
        auto collective = node_comm::is_possible(comm) ? make() : nullptr;
        core* const parts = gpu_core();
        if (collective == nullptr ||
            !node_comm::holds_on_all(comm, is_prepared(parts, *collective))) {
            return MPI_SUCCESS;
        }
        has_run = true;
        MPI_Comm own = node_comm::of(comm);
        collective->run(*parts, own);
        const bool has_failed = failure_trap::has_failure();
        // A rank that has failed has passed wrong bytes on.
        if (!node_comm::holds_on_all(own, !has_failed)) {
            throw error(UCS_ERR_IO_ERROR, has_failed
                                              ? "a copy or a kernel has failed"
                                              : "a copy or a kernel of another rank has failed");
        }
        return MPI_SUCCESS;
    });
    return has_run || result != MPI_SUCCESS ? std::optional(result) : std::nullopt;
}

// `count_of` gives a rank's share, among so many.
template <typename Count>
std::optional<int> reduce_shares(const reduce_call& call, int root, Count count_of)
{
    return if_all_agree(call.name, call.comm, [&]() -> std::unique_ptr<shared_reduction> {
        peers group = peers::in(call.comm);
        std::vector<size_t> starts{0};
        for (size_t rank = 0; rank < group.local_size; ++rank) {
            const ptrdiff_t count = count_of(rank, group.local_size);
            if (count < 0) {
                return nullptr;
            }
            starts.push_back(starts.back() + count);
        }
        const std::optional<kernel_operation> operation =
            kernel_operation::find(call.type, call.op);
        // Messages would overwrite a pair's padding.
        if (!operation || starts.back() * operation->extent() < smallest_reduction ||
            static_cast<size_t>(size_of(call.type)) != operation->extent() ||
            root >= static_cast<int>(group.local_size)) {
            return nullptr;
        }
        return std::make_unique<shared_reduction>(call, *operation, std::move(group),
                                                  std::move(starts), root);
    });
}

} // namespace

std::optional<int> reduce(const reduce_call& call, ptrdiff_t count, int root)
{
    return reduce_shares(call, root, [count](ptrdiff_t rank, ptrdiff_t ranks) {
        constexpr ptrdiff_t step = 64; // so that shares are as aligned as the array
        const ptrdiff_t share = (count / ranks + step) / step * step;
        return std::clamp<ptrdiff_t>(count - rank * share, 0, share);
    });
}

std::optional<int> reduce_scatter(const reduce_call& call,
                                  const std::function<ptrdiff_t(size_t rank)>& count_of)
{
    // In place, on all ranks or none, a result would land on inputs that are still to be sent.
    if (call.sent == MPI_IN_PLACE) {
        return std::nullopt;
    }
    return reduce_shares(call, shared_reduction::to_owner,
                         [&count_of](size_t rank, size_t) { return count_of(rank); });
}

std::optional<int> exchange(const exchange_call& call, bool is_same_block)
{
    constexpr MPI_Count smallest_block = 256 << 10;
    MPI_Count size = 0;
    if (call.type == MPI_DATATYPE_NULL || call.type == MPI_Datatype{} ||
        type_size(call.type, &size) != MPI_SUCCESS || call.count * size < smallest_block) {
        return std::nullopt;
    }
    return if_all_agree(call.name, call.comm, [&] {
        return std::make_unique<block_exchange>(call, call.count * size, is_same_block);
    });
}

void free_scratch()
{
    scratch::free_all();
}

} // namespace ucxze::mpi::device_collectives
