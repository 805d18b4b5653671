#pragma once

#include "base/memory/allocation.h"

namespace ucxze
{

// A thread's own copy of its latest answers, so that a warm lookup takes no lock.
class thread_cache
{
public:
    const allocation* find(uintptr_t address, uint64_t now)
    {
        if (const slot& own = slots_[index_for(address)]; own.answers(address, now)) {
            return &own.answer;
        }
        for (const uint8_t index : recent_) {
            if (slots_[index].answers(address, now)) {
                return &slots_[index].answer;
            }
        }
        return nullptr;
    }

    const allocation& store(uintptr_t address, const allocation& answer, uint64_t now)
    {
        recent_[next_recent_++ % std::size(recent_)] = index_for(address);
        return (slots_[index_for(address)] = {now, answer}).answer;
    }

private:
    struct slot {
        uint64_t generation = 0;
        allocation answer;

        bool answers(uintptr_t address, uint64_t now) const
        {
            return generation == now && answer.contains(address);
        }
    };
    static constexpr unsigned index_bits = 7;

    static uint8_t index_for(uintptr_t address)
    {
        return (address * 0x9e3779b97f4a7c15) >> (64 - index_bits);
    }

    slot slots_[size_t{1} << index_bits];
    // Slots go by address, so these are what finds an allocation from another of its addresses.
    uint8_t recent_[4]{};
    uint8_t next_recent_ = 0;
};

} // namespace ucxze
