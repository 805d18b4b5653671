// Where the bytes of a datatype lie, as strided stretches that an engine can copy.
#pragma once

#include <algorithm>
#include <cstddef>
#include <vector>

namespace ucxze::mpi
{

// `rows` stretches of `width` bytes, in memory and among the same bytes packed.
struct run {
    ptrdiff_t offset = 0;
    ptrdiff_t packed_offset = 0;
    ptrdiff_t width = 0;
    ptrdiff_t rows = 1;
    ptrdiff_t pitch = 0;
    ptrdiff_t packed_pitch = 0;

    run moved(ptrdiff_t by, ptrdiff_t packed_by) const
    {
        return {offset + by, packed_offset + packed_by, width, rows, pitch, packed_pitch};
    }
    run row(ptrdiff_t index) const
    {
        return {offset + index * pitch, packed_offset + index * packed_pitch, width};
    }

    // Calls emit(run) with as few as make up `count` of this one, a stride apart.
    template <typename Emit>
    void repeat(ptrdiff_t count, ptrdiff_t stride, ptrdiff_t packed_stride, Emit emit) const
    {
        const auto across = [&](const run& one) {
            return stride == width && packed_stride == width
                       ? run{one.offset, one.packed_offset, width * count}
                       : run{one.offset, one.packed_offset, width, count, stride, packed_stride};
        };
        if (count > 0 && rows > 1 && rows * pitch == stride &&
            rows * packed_pitch == packed_stride) {
            emit(run{offset, packed_offset, width, rows * count, pitch, packed_pitch});
        } else if (count <= rows) {
            for (ptrdiff_t index = 0; index < count; ++index) {
                emit(moved(index * stride, index * packed_stride));
            }
        } else {
            for (ptrdiff_t index = 0; index < rows; ++index) {
                emit(across(row(index)));
            }
        }
    }

    // Calls emit(run) with what lies among the first `bytes` packed bytes.
    template <typename Emit>
    void up_to(ptrdiff_t bytes, Emit emit) const
    {
        const ptrdiff_t room = bytes - packed_offset;
        const ptrdiff_t whole_rows = room < width ? 0
                                     : rows == 1
                                         ? 1
                                         : std::min(rows, (room - width) / packed_pitch + 1);
        if (whole_rows > 0) {
            emit(run{offset, packed_offset, width, whole_rows, pitch, packed_pitch});
        }
        if (run last = row(whole_rows); whole_rows < rows && last.packed_offset < bytes) {
            last.width = bytes - last.packed_offset;
            emit(last);
        }
    }
};

// The runs of one element of a datatype, in no particular order.
struct run_list {
    std::vector<run> runs;
    ptrdiff_t size = 0;
    // Its displacements are in bytes, which MPI lets lead from one allocation to another.
    bool may_span_allocations = false;

    static run_list contiguous(ptrdiff_t bytes)
    {
        return {bytes > 0 ? std::vector{run{0, 0, bytes}} : std::vector<run>{}, bytes};
    }

    // Adds `count` elements, the first at `offset` and the others a stride apart.
    void append(const run_list& element, ptrdiff_t count, ptrdiff_t stride, ptrdiff_t offset = 0)
    {
        may_span_allocations |= element.may_span_allocations;
        for (const run& each : element.runs) {
            each.moved(offset, size).repeat(count, stride, element.size, [this](const run& made) {
                if (runs.empty() || !merge(runs.back(), made)) {
                    runs.push_back(made);
                }
            });
        }
        size += count * element.size;
    }

    run_list repeated(ptrdiff_t count, ptrdiff_t stride, ptrdiff_t offset = 0) const
    {
        run_list made;
        made.append(*this, count, stride, offset);
        return made;
    }

private:
    bool merge(run& last, const run& next) const
    {
        const ptrdiff_t step = next.offset - last.offset;
        const ptrdiff_t packed_step = next.packed_offset - last.packed_offset;
        if (next.rows > 1 || packed_step <= 0) {
            return false;
        }
        if (last.rows == 1 && step == last.width && packed_step == last.width) {
            last.width += next.width;
            return true;
        }
        const bool continues = last.rows == 1 ? step > last.width
                                              : step == last.rows * last.pitch &&
                                                    packed_step == last.rows * last.packed_pitch;
        if (!continues || next.width != last.width || may_span_allocations) {
            return false;
        }
        last.pitch = step / last.rows;
        last.packed_pitch = packed_step / last.rows;
        ++last.rows;
        return true;
    }
};

} // namespace ucxze::mpi
