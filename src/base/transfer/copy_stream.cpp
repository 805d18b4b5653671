#include "base/transfer/copy_stream.h"

namespace ucxze
{
namespace
{

constexpr size_t most_batches = 16;
constexpr uint64_t most_outstanding = 4096;
constexpr size_t largest_blocking = 64 << 10;

// A staging block holds whole rows, and wider ones gain nothing from being copied together.
constexpr size_t widest_row = 64 << 10;
// Intel's driver reckons with 32 bits from the start of the allocation.
constexpr size_t farthest_row = size_t{1} << 31;

uintptr_t number_of(const void* address)
{
    return reinterpret_cast<uintptr_t>(address);
}

} // namespace

copy_stream::copy_stream(memtype_cache& memory, const transfer_resources& shared)
    : memory_(memory), shared_(shared),
      work_(std::make_unique<scheduler>(transport::copy, shared, most_batches)),
      queue_(work_->open_queue("this process"))
{
}

copy_stream::~copy_stream()
{
    if (!work_->drain()) {
        abandon(std::move(work_));
    }
}

void copy_stream::post(void* to, const void* from, size_t bytes)
{
    if (bytes == 0) {
        return;
    }
    copy_request request;
    request.bytes = bytes;
    request.to.set(memory_.verify_whole(number_of(to), bytes), number_of(to), bytes);
    request.from.set(memory_.verify_whole(number_of(from), bytes), number_of(from), bytes);
    hold(std::move(request));
}

void copy_stream::post(const strided_copy& copy)
{
    if (copy.rows > 1 && post_as_region(copy)) {
        return;
    }
    for (ptrdiff_t row = 0; row < static_cast<ptrdiff_t>(copy.rows); ++row) {
        post(copy.to + row * copy.to_pitch, copy.from + row * copy.from_pitch, copy.width);
    }
}

// False if the rows have to go one by one.
bool copy_stream::post_as_region(const strided_copy& copy)
{
    if (copy.width == 0 || copy.width > widest_row) {
        return false;
    }
    copy_request request;
    request.row_bytes = copy.width;
    request.bytes = copy.width * copy.rows;
    size_t longest_pitch = SIZE_MAX;
    const auto classify = [&](buffer& side, const std::byte* first_row, ptrdiff_t pitch) {
        if (pitch < static_cast<ptrdiff_t>(copy.width)) {
            return false;
        }
        side.pitch = pitch;
        const uintptr_t start = number_of(first_row);
        const size_t span = request.span(side);
        const allocation memory = memory_.verify(start, span);
        side.set(memory, start, span);
        if (memory.where.kind == memory_kind::pageable) {
            return span <= farthest_row && memory_.verify(start + span - 1).where == memory.where;
        }
        longest_pitch = std::min(longest_pitch, memory.where.driver->longest_pitch);
        return memory.contains(start, span) && start + span - memory.base <= farthest_row;
    };
    if (!classify(request.to, copy.to, copy.to_pitch) ||
        !classify(request.from, copy.from, copy.from_pitch) ||
        std::max(request.to.pitch, request.from.pitch) > longest_pitch) {
        return false;
    }
    hold(std::move(request));
    return true;
}

void copy_stream::hold(copy_request&& request)
{
    start_held();
    while (posted_ - ended_ >= most_outstanding) {
        progress();
    }
    held_ = std::move(request);
    ++posted_;
}

void copy_stream::start_held()
{
    if (!held_) {
        return;
    }
    const auto on_end = [](void* stream, ucs_status_t status) {
        auto& self = *static_cast<copy_stream*>(stream);
        self.failure_ = self.failure_ == UCS_OK ? status : self.failure_;
        ++self.ended_;
    };
    ended_ += work_->post(queue_, std::move(*held_), {on_end, this}) == UCS_OK ? 1 : 0;
    held_.reset();
}

void copy_stream::fence()
{
    start_held();
    work_->fence(&queue_);
}

uint64_t copy_stream::progress()
{
    start_held();
    if (ended_ < posted_ && work_->poll() > 0) {
        while (work_->deliver_one()) {
        }
    }
    return ended_;
}

void copy_stream::finish()
{
    if (held_ && ended_ + 1 == posted_ && held_->bytes <= largest_blocking) {
        const ucs_status_t status = work_->run(queue_, std::move(*held_));
        failure_ = failure_ == UCS_OK ? status : failure_;
        held_.reset();
        ++ended_;
    }
    while (progress() < posted_) {
    }
    check();
}

void copy_stream::drain() noexcept
{
    ended_ += held_ ? 1 : 0;
    held_.reset();
    while (progress() < posted_) {
    }
    failure_ = UCS_OK;
}

void copy_stream::check()
{
    if (const ucs_status_t status = std::exchange(failure_, UCS_OK); status != UCS_OK) {
        throw error(status, format("a copy of GPU memory failed: %s", ucs_status_string(status)));
    }
}

bool copy_stream::reduce(const device& gpu, const reduction& work)
{
    return reducers_.try_emplace(&gpu, gpu, shared_, shared_.modules).first->second.run(work);
}

copy_streams::loan copy_streams::borrow(bool outlasts)
{
    copy_stream* stream = nullptr;
    if (const std::lock_guard lock(mutex_); !spare_.empty()) {
        stream = spare_.back().release();
        spare_.pop_back();
    }
    loan lent(stream != nullptr ? stream : new copy_stream(memory_, shared_), {this});
    lent->work_->set_in_one_call(!outlasts);
    return lent;
}

void copy_streams::copy(void* to, const void* from, size_t bytes)
{
    const loan stream = borrow();
    stream->post(to, from, bytes);
    stream->finish();
}

void copy_streams::returner::operator()(copy_stream* stream) const
{
    stream->drain();
    const std::lock_guard lock(owner->mutex_);
    owner->spare_.emplace_back(stream);
}

} // namespace ucxze
