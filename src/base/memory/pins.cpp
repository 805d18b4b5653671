#include "base/memory/pins.h"

#include "base/util/log.h"

#include <algorithm>
#include <bit>
#include <cinttypes>
#include <utility>

namespace ucxze
{

class pins::pin : public resource
{
public:
    pin(pins& table, const ze_driver& driver, uintptr_t start, uintptr_t end)
        : start(start), table_(table), driver_(driver)
    {
        void* base = nullptr;
        // Releasing any address would drop the whole of an import that the application made.
        is_ours_ =
            driver.find_host_pointer == nullptr ||
            driver.find_host_pointer(driver.native_handle, pointer(), &base) != ZE_RESULT_SUCCESS;
        if (is_ours_) {
            check({"zexDriverImportExternalPointer",
                   driver.import_host_pointer(driver.native_handle, pointer(), end - start)});
            leak_tracker::made(object_kind::pin);
        }
    }

    ~pin() override
    {
        const std::unique_lock lock(table_.mutex_);
        if (is_ours_) {
            release_object(object_kind::pin, [this] {
                return driver_result{
                    "zexDriverReleaseImportedPointer",
                    driver_.release_host_pointer(driver_.native_handle, pointer())};
            });
        }
        table_.pinned_.erase(start);
    }

    const uintptr_t start;

private:
    void* pointer() const { return reinterpret_cast<void*>(start); }

    pins& table_;
    const ze_driver& driver_;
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
    std::unique_lock lock(table_.mutex_);
    table_.registrations_.find(std::bit_width(end_ - start_))->second.erase(position_);
    // Exit drops the task without a word.
    while (is_being_pinned_ && process_life::driver_usable()) {
        table_.pin_made_.wait_for(lock, std::chrono::milliseconds(100));
    }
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
            if (std::cmp_greater(std::bit_width(address - next->first), width)) {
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

std::shared_ptr<const resource> pins::hold(uintptr_t address, size_t bytes, const ze_driver& driver)
{
    if (!enabled_ || driver.import_host_pointer == nullptr ||
        driver.release_host_pointer == nullptr) {
        return nullptr;
    }
    {
        const std::shared_lock lock(mutex_);
        if (const pinned_range* range = find_pin(address)) {
            return address + bytes <= range->end && range->driver == &driver ? range->held.lock()
                                                                             : nullptr;
        }
        const registration* owner = find_registration(address, bytes);
        if (owner == nullptr || owner->is_being_pinned_ || !owner->retries_.is_due()) {
            return nullptr;
        }
    }
    request_pin(address, bytes, driver);
    return nullptr;
}

void pins::request_pin(uintptr_t address, size_t bytes, const ze_driver& driver)
{
    // Pinning takes about a second for this much, which bounds how long a deregistration waits.
    constexpr uintptr_t window = uintptr_t{1} << 30;
    std::unique_lock lock(mutex_);
    registration* owner = find_registration(address, bytes);
    if (owner == nullptr || owner->is_being_pinned_ || find_pin(address) != nullptr) {
        return;
    }
    uintptr_t start = address - (address - owner->start_) % window;
    uintptr_t end = std::min(owner->end_, std::max(start + window, address + bytes));
    const auto next = pinned_.upper_bound(address);
    start = next == pinned_.begin() ? start : std::max(start, std::prev(next)->second.end);
    end = next == pinned_.end() ? end : std::min(end, next->first);
    if (address + bytes > end) {
        return;
    }
    pinned_.emplace(start, pinned_range{end, &driver, {}});
    owner->is_being_pinned_ = true;
    lock.unlock();
    service_.post([this, owner, start, end, &driver] { make_pin(*owner, start, end, driver); });
}

void pins::make_pin(registration& owner, uintptr_t start, uintptr_t end, const ze_driver& driver)
{
    std::shared_ptr<const pin> made;
    try {
        made = std::make_shared<pin>(*this, driver, start, end);
        stats_.count(counter_id::pins);
        ucs_debug("ucx-ze: pinned %zu registered bytes at 0x%" PRIxPTR, end - start, start);
    } catch (const std::exception& failure) {
        stats_.fall_back(counter_id::fallback_pin,
                         format("ucx-ze: registered host memory is staged, not pinned: %s; "
                                "zeMemAllocHost memory needs no pinning",
                                failure.what()));
    }
    const std::unique_lock lock(mutex_);
    if (made) {
        pinned_.at(start).held = made;
        owner.pins_.push_back(std::move(made));
    } else {
        pinned_.erase(start);
        owner.retries_.note_failure();
    }
    owner.is_being_pinned_ = false;
    pin_made_.notify_all();
}

} // namespace ucxze
