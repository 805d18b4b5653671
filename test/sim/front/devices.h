// Drivers, devices and contexts.
#pragma once

#include "calls.h"

#include <span>

namespace zesim
{

struct device;

struct driver : object<driver, ze_driver_handle_t> {
    std::vector<device*> devices;
};

struct device : object<device, ze_device_handle_t> {
    driver* owner = nullptr;
    location place;
    device* root = nullptr; ///< of a sub-device
    std::vector<device*> subdevices;

    std::span<const queue_group> groups() const;
};

struct context : object<context, ze_context_handle_t> {
    driver* owner = nullptr;
    uint64_t serial = 0; ///< unlike the address, never reused
    uint64_t cards = 0;  ///< a bit for each card that it covers
    use_count children;
};

/// Ties a queue, list or event pool to the context that must outlive it.
class in_context
{
public:
    explicit in_context(ze_context_handle_t handle) : home(context::of(handle)) { ++home.children; }
    in_context(const in_context&) = delete;
    ~in_context() { --home.children; }

    context& home;
};

inline uint64_t card_bit(int card)
{
    return uint64_t{1} << card;
}

inline bool can_copy(int card, int other)
{
    const peer_access access = access_between(card, other);
    return access != peer_access::refused && access != peer_access::fails_at_append;
}

inline size_t max_pattern_size(engine_kind kind)
{
    return kind == engine_kind::compute ? SIZE_MAX : kind == engine_kind::copy ? 16 : 1;
}

void find_devices();
location locate(const ze_device_uuid_t&);

/// A bit for each card that has been lost.
inline std::atomic<uint64_t> lost_cards;
inline bool is_lost(int card)
{
    return (lost_cards & card_bit(card)) != 0;
}

} // namespace zesim
