// Pins registered host memory for the engines, on its first use by one.
//
// The driver's host import has no reference count and refuses overlaps. So pins are disjoint, each
// belongs to the registration that it was made for, and copies hold references to it.
#pragma once

#include "base/counters.h"

#include <map>
#include <memory>
#include <shared_mutex>

namespace ucxze
{

class pins
{
public:
    class registration;

    pins(counters& stats, bool enabled) : stats_(stats), enabled_(enabled) {}

    // What keeps the range pinned for `home`, or null if it has to be staged.
    std::shared_ptr<const resource> hold(uintptr_t address, size_t bytes, const driver& home);

private:
    class pin;
    struct pinned_range {
        uintptr_t end;
        const driver* home;
        std::weak_ptr<const resource> held; // empty once its registration is gone
    };

    registration* find_registration(uintptr_t address, size_t bytes) const;
    const pinned_range* find_pin(uintptr_t address) const;
    std::shared_ptr<const resource> make_pin(uintptr_t address, size_t bytes, const driver& home);

    counters& stats_;
    const bool enabled_;
    mutable std::shared_mutex mutex_;
    // By the bit width of the length: within a class, few can lie between an address and its owner.
    std::map<unsigned, std::multimap<uintptr_t, registration*>> registrations_;
    std::map<uintptr_t, pinned_range> pinned_;
};

class pins::registration
{
public:
    registration(pins& table, uintptr_t start, size_t length);
    registration(const registration&) = delete;
    registration& operator=(const registration&) = delete;
    ~registration();

private:
    friend class pins;
    pins& table_;
    const uintptr_t start_;
    const uintptr_t end_;
    std::multimap<uintptr_t, registration*>::iterator position_;
    std::vector<std::shared_ptr<const pin>> pins_;
    bool is_refused_ = false;
};

} // namespace ucxze
