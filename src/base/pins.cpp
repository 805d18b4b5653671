#include "base/pins.h"

#include <algorithm>
#include <bit>

namespace ucxze
{

class pins::pin : public resource
{
public:
    pin(pins& table, const driver& home, uintptr_t start, uintptr_t end)
        : start(start), table_(table), home_(home)
    {
        void* base = nullptr;
        // Releasing any address would drop the whole of an import that the application made.
        is_ours_ =
            home.find_host_pointer == nullptr ||
            home.find_host_pointer(home.native_handle, pointer(), &base) != ZE_RESULT_SUCCESS;
        if (is_ours_) {
            check({"zexDriverImportExternalPointer",
                   home.import_host_pointer(home.native_handle, pointer(), end - start)});
            ledger::made(object_kind::pin);
        }
    }

    ~pin() override
    {
        const std::unique_lock lock(table_.mutex_);
        if (is_ours_) {
            release_object(object_kind::pin, [this] {
                return driver_result{"zexDriverReleaseImportedPointer",
                                     home_.release_host_pointer(home_.native_handle, pointer())};
            });
        }
        table_.pinned_.erase(start);
    }

    const uintptr_t start;

private:
    void* pointer() const { return reinterpret_cast<void*>(start); }

    pins& table_;
    const driver& home_;
    bool is_ours_;
};

pins::registration::registration(pins& table, uintptr_t start, size_t length)
    : table_(table), start_(start), end_(start + length)
{
    const std::unique_lock lock(table_.mutex_);
    position_ = table_.registrations_[std::bit_width(length)].emplace(start, this);
}

pins::registration::~registration()
{
    // The pins go after the lock, each when its last copy is done.
    const std::unique_lock lock(table_.mutex_);
    table_.registrations_.find(std::bit_width(end_ - start_))->second.erase(position_);
    for (const auto& held : pins_) {
        table_.pinned_.find(held->start)->second.held.reset();
    }
}

pins::registration* pins::find_registration(uintptr_t address, size_t bytes) const
{
    for (auto size_class = registrations_.rbegin(); size_class != registrations_.rend();
         ++size_class) {
        const auto& [width, by_start] = *size_class;
        for (auto next = by_start.upper_bound(address); next != by_start.begin();) {
            --next;
            if (address + bytes <= next->second->end_) {
                return next->second;
            }
            if (std::bit_width(address - next->first) > width) {
                break;
            }
        }
    }
    return nullptr;
}

const pins::pinned_range* pins::find_pin(uintptr_t address) const
{
    const auto next = pinned_.upper_bound(address);
    return next != pinned_.begin() && address < std::prev(next)->second.end
               ? &std::prev(next)->second
               : nullptr;
}

std::shared_ptr<const resource> pins::hold(uintptr_t address, size_t bytes, const driver& home)
{
    if (!enabled_ || home.import_host_pointer == nullptr || home.release_host_pointer == nullptr) {
        return nullptr;
    }
    {
        const std::shared_lock lock(mutex_);
        if (const pinned_range* range = find_pin(address)) {
            return address + bytes <= range->end && range->home == &home ? range->held.lock()
                                                                         : nullptr;
        }
        const registration* owner = find_registration(address, bytes);
        if (owner == nullptr || owner->is_refused_) {
            return nullptr;
        }
    }
    return make_pin(address, bytes, home);
}

std::shared_ptr<const resource> pins::make_pin(uintptr_t address, size_t bytes, const driver& home)
{
    // Pinning takes about a second for this much, which bounds what one copy can be made to wait.
    constexpr uintptr_t window = uintptr_t{1} << 30;
    const std::unique_lock lock(mutex_);
    registration* owner = find_registration(address, bytes);
    if (owner == nullptr || find_pin(address) != nullptr) {
        return nullptr;
    }
    uintptr_t start = address - (address - owner->start_) % window;
    uintptr_t end = std::min(owner->end_, std::max(start + window, address + bytes));
    const auto next = pinned_.upper_bound(address);
    start = next == pinned_.begin() ? start : std::max(start, std::prev(next)->second.end);
    end = next == pinned_.end() ? end : std::min(end, next->first);
    if (address + bytes > end) {
        return nullptr;
    }
    try {
        const auto& made =
            owner->pins_.emplace_back(std::make_shared<pin>(*this, home, start, end));
        pinned_.emplace(start, pinned_range{end, &home, made});
        stats_.count(event::pins);
        return made;
    } catch (const error& failure) {
        owner->is_refused_ = true;
        stats_.fall_back(event::fallback_pin,
                         format("ucx-ze: registered host memory is staged, not pinned: %s; "
                                "zeMemAllocHost memory needs no pinning",
                                failure.what()));
        return nullptr;
    }
}

} // namespace ucxze
