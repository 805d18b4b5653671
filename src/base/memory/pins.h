// Pins registered host memory for the engines, after its first use by one. Any thread may call.
//
// The driver's host import has no reference count and refuses overlaps. So pins are disjoint, each
// belongs to the registration that it was made for, and copies hold references to it.
#pragma once

#include "base/device/node.h"
#include "base/util/counters.h"
#include "base/util/service_threads.h"

#include <map>
#include <memory>
#include <shared_mutex>

namespace ucxze
{

class pins
{
public:
    class registration;

    // Up to here a copy through a staging block costs less than looking for a pin.
    static constexpr size_t largest_staged = 4 << 10;

    pins(counters& stats, service_threads& service, bool enabled)
        : stats_(stats), service_(service), enabled_(enabled)
    {
    }

    // What keeps the range pinned for `driver`, or null if it has to be staged. Never waits:
    // a range that is registered is pinned on a service thread, for later copies.
    std::shared_ptr<const resource> hold(uintptr_t address, size_t bytes, const ze_driver& driver);

private:
    class pin;
    struct pinned_range {
        uintptr_t end;
        const ze_driver* driver;
        std::weak_ptr<const resource> held; // empty until it is made, and once its owner is gone
    };

    registration* find_registration(uintptr_t address, size_t bytes) const;
    const pinned_range* find_pin(uintptr_t address) const;
    void request_pin(uintptr_t address, size_t bytes, const ze_driver& driver);
    void make_pin(registration& owner, uintptr_t start, uintptr_t end, const ze_driver& driver);

    counters& stats_;
    service_threads& service_;
    const bool enabled_;
    mutable std::shared_mutex mutex_;
    // By the bit width of the length: within a class, few can lie between an address and its owner.
    std::map<unsigned, std::multimap<uintptr_t, registration*>> registrations_;
    std::map<uintptr_t, pinned_range> pinned_;
    std::condition_variable_any pin_made_;
};

class pins::registration
{
public:
    registration(pins& table, uintptr_t start, size_t length);
    registration(const registration&) = delete;
    registration& operator=(const registration&) = delete;
    // Waits for a pin that is being made, since the memory may be unmapped next.
    ~registration();

private:
    friend class pins;
    pins& table_;
    const uintptr_t start_;
    const uintptr_t end_;
    std::multimap<uintptr_t, registration*>::iterator position_;
    std::vector<std::shared_ptr<const pin>> pins_;
    bool is_being_pinned_ = false;
    back_off retries_;
};

} // namespace ucxze
