#include "mpi/interposer/staging.h"

#include <span>

namespace ucxze::mpi
{
namespace
{

// The buffer may be MPI_BOTTOM, on which C++ allows no arithmetic.
std::byte* offset_from(const void* buffer, ptrdiff_t bytes)
{
    return reinterpret_cast<std::byte*>(reinterpret_cast<uintptr_t>(buffer) + bytes);
}

bool includes(use how, use way)
{
    return (static_cast<unsigned>(how) & static_cast<unsigned>(way)) != 0;
}

} // namespace

bool staging::is_on_gpu(const std::byte* elements, const datatype& type) const
{
    constexpr uintptr_t page_size = 4096;
    uintptr_t host_page = 0;
    const auto needs_engine = [&](ptrdiff_t offset) {
        const auto address = reinterpret_cast<uintptr_t>(offset_from(elements, offset));
        return std::exchange(host_page, address / page_size) != address / page_size &&
               core_->memory.verify(address).where.needs_engine();
    };
    for (const run& each : type.element.runs) {
        if (needs_engine(each.offset)) {
            return true;
        }
        if (!type.element.may_span_allocations) {
            break;
        }
        if (needs_engine(each.row(each.rows - 1).offset)) {
            return true;
        }
    }
    return false;
}

void staging::add(buffer_argument buffer, MPI_Datatype& handle, const block_list& blocks,
                  form shape)
{
    size_t first_used = 0;
    while (first_used < blocks.size && blocks.at(first_used).count <= 0) {
        ++first_used;
    }
    // MPI reports a bad argument itself.
    if (first_used == blocks.size || handle == MPI_DATATYPE_NULL || handle == MPI_Datatype{} ||
        buffer.address == MPI_IN_PLACE) {
        return;
    }
    const std::shared_ptr<const datatype> type = datatype::of(handle);
    const auto elements_of = [&, base = buffer.address](const block& some) {
        return offset_from(base, some.first * type->extent);
    };
    if ((shape.direct_from == 0 && type->is_dense()) ||
        !is_on_gpu(elements_of(blocks.at(first_used)), *type)) {
        return;
    }

    const ptrdiff_t stride = shape.keeps_gaps ? type->extent : type->element.size;
    ptrdiff_t start = PTRDIFF_MAX;
    ptrdiff_t end = PTRDIFF_MIN;
    size_t bytes = 0;
    for (size_t index = first_used; index < blocks.size; ++index) {
        if (const block some = blocks.at(index); some.count > 0) {
            const auto [low, high] =
                std::minmax({some.first * stride, (some.first + some.count - 1) * stride});
            start = std::min(start, low + (shape.keeps_gaps ? type->true_start : 0));
            end = std::max(end, high + (shape.keeps_gaps ? type->true_end : stride));
            bytes += some.count * type->element.size;
        }
    }
    if (type->is_dense() && bytes / blocks.size >= shape.direct_from) {
        return;
    }
    // An operation finds its operands as aligned as they were.
    const ptrdiff_t lead =
        shape.keeps_gaps ? static_cast<ptrdiff_t>(
                               reinterpret_cast<uintptr_t>(offset_from(buffer.address, start)) %
                               alignof(std::max_align_t))
                         : 0;
    std::byte* const host = offset_from(
        buffers_.emplace_back(core_->buffers.acquire(lead + end - start)).get(), lead - start);
    const size_t earlier_parts = parts_.size();
    for (size_t index = first_used; index < blocks.size; ++index) {
        const block some = blocks.at(index);
        const part made{type,       elements_of(some), offset_from(host, some.first * stride),
                        some.count, some.how,          shape.keeps_gaps};
        part* const last =
            parts_.size() > earlier_parts && !blocks.keeps_apart ? &parts_.back() : nullptr;
        if (some.count > 0 && last != nullptr && last->how == some.how &&
            last->host + last->count * stride == made.host) {
            last->count += some.count;
        } else if (some.count > 0) {
            parts_.push_back(made);
        }
    }
    buffer.address = host;
    handle = shape.keeps_gaps ? handle : type->packed_twin();
}

bool staging::add_mixed(buffer_argument buffer, const MPI_Datatype*& handles,
                        const block_list& blocks, std::vector<ptrdiff_t>& offsets)
{
    if (buffer.address == MPI_IN_PLACE || handles == nullptr) {
        return false;
    }
    std::vector<std::shared_ptr<const datatype>> types(blocks.size);
    bool has_gpu_memory = false;
    ptrdiff_t bytes = 0;
    for (size_t index = 0; index < blocks.size; ++index) {
        offsets.push_back(bytes);
        if (const block some = blocks.at(index);
            some.count > 0 && handles[index] != MPI_DATATYPE_NULL) {
            types[index] = datatype::of(handles[index]);
            has_gpu_memory =
                has_gpu_memory || is_on_gpu(offset_from(buffer.address, some.first), *types[index]);
            bytes += some.count * types[index]->element.size;
        }
    }
    if (!has_gpu_memory) {
        return false;
    }
    std::byte* const host = buffers_.emplace_back(core_->buffers.acquire(bytes)).get();
    std::vector<MPI_Datatype> twins(handles, handles + blocks.size);
    for (size_t index = 0; index < blocks.size; ++index) {
        if (const block some = blocks.at(index); types[index]) {
            parts_.push_back({types[index], offset_from(buffer.address, some.first),
                              host + offsets[index], some.count, some.how, false});
            twins[index] = types[index]->packed_twin();
        }
    }
    buffer.address = host;
    handles = keep(std::move(twins));
    return true;
}

void staging::post(copy_stream& copies, const part& staged, use way, ptrdiff_t bytes)
{
    if (!includes(staged.how, way)) {
        return;
    }
    const auto post_run = [&](const run& some) {
        strided_copy copy{
            .to = offset_from(staged.host, staged.keeps_gaps ? some.offset : some.packed_offset),
            .from = offset_from(staged.application, some.offset),
            .width = static_cast<size_t>(some.width),
            .rows = static_cast<size_t>(some.rows),
            .to_pitch = staged.keeps_gaps ? some.pitch : some.packed_pitch,
            .from_pitch = some.pitch};
        if (way == use::write) {
            copy.from = std::exchange(copy.to, offset_from(staged.application, some.offset));
            std::swap(copy.to_pitch, copy.from_pitch);
        }
        copies.post(copy);
    };
    const datatype& type = *staged.type;
    for (const run& each : type.element.runs) {
        each.repeat(staged.count, type.extent, type.element.size,
                    [&](const run& all) { all.up_to(bytes, post_run); });
    }
}

void staging::download(size_t first_part, size_t count) const
{
    const auto chosen =
        std::span(parts_).subspan(first_part, std::min(count, parts_.size() - first_part));
    if (std::ranges::any_of(chosen,
                            [](const part& each) { return includes(each.how, use::read); })) {
        const copy_streams::loan copies = core_->streams.borrow();
        for (const part& each : chosen) {
            post(*copies, each, use::read, PTRDIFF_MAX);
        }
        copies->finish();
    }
}

void staging::upload(ptrdiff_t bytes) const
{
    const copy_streams::loan copies = core_->streams.borrow();
    for (const part& each : parts_) {
        post(*copies, each, use::write, bytes);
    }
    copies->finish();
}

void staging::post_upload(copy_stream& copies, size_t part, ptrdiff_t bytes) const
{
    post(copies, parts_[part], use::write, bytes);
}

} // namespace ucxze::mpi
