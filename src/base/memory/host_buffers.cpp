#include "base/memory/host_buffers.h"

#include <sys/mman.h>

#include <algorithm>
#include <bit>

namespace ucxze
{

struct host_buffers::mapping {
    explicit mapping(size_t bytes)
        : size(bytes), address(mmap(nullptr, size, PROT_READ | PROT_WRITE,
                                    MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0))
    {
        if (address == MAP_FAILED) {
            throw_errno(format("mapping %zu bytes of host memory to stage a buffer", size));
        }
    }
    mapping(const mapping&) = delete;
    mapping& operator=(const mapping&) = delete;
    ~mapping()
    {
        pinnable.reset();
        munmap(address, size);
    }

    const size_t size;
    void* const address;
    std::optional<pins::registration> pinnable;
};

host_buffers::host_buffers(pins& pinned, size_t budget) : pinned_(pinned), budget_(budget) {}

host_buffers::~host_buffers() = default;

host_buffers::buffer host_buffers::acquire(size_t bytes)
{
    if (bytes <= pins::largest_staged) {
        return buffer(new std::byte[bytes]);
    }
    const auto lend = [this](std::unique_ptr<mapping> mapped) {
        auto* const address = static_cast<std::byte*>(mapped->address);
        return buffer(address, {this, mapped.release()});
    };
    // Four sizes to each power of two, since all of a buffer is pinned.
    const size_t step = std::bit_floor(bytes) / 4;
    const size_t size = (bytes + step - 1) / step * step;
    std::unique_lock lock(mutex_);
    const auto found = std::ranges::find(spare_, size, [](const auto& each) { return each->size; });
    if (found != spare_.end()) {
        buffer reused = lend(std::move(*found));
        spare_.erase(found);
        spare_bytes_ -= size;
        return reused;
    }
    lock.unlock();
    auto made = std::make_unique<mapping>(size);
    if (size <= budget_) {
        made->pinnable.emplace(pinned_, reinterpret_cast<uintptr_t>(made->address), size);
    }
    return lend(std::move(made));
}

void host_buffers::keep(std::unique_ptr<mapping> unused)
{
    if (unused->size > budget_) {
        return;
    }
    constexpr size_t most_spare = 1024;          // which acquire() searches
    std::list<std::unique_ptr<mapping>> evicted; // they go after the lock
    const std::lock_guard lock(mutex_);
    spare_bytes_ += unused->size;
    spare_.push_front(std::move(unused));
    while (spare_bytes_ > budget_ || spare_.size() > most_spare) {
        spare_bytes_ -= spare_.back()->size;
        evicted.splice(evicted.end(), spare_, std::prev(spare_.end()));
    }
}

void host_buffers::returner::operator()(std::byte* address) const
{
    if (mapped != nullptr) {
        owner->keep(std::unique_ptr<mapping>(mapped));
    } else {
        delete[] address;
    }
}

} // namespace ucxze
