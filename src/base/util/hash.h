#pragma once

#include <cstdint>

namespace ucxze
{

// Folds one word into a running hash. Not proof against an adversary.
constexpr uint64_t mix(uint64_t hash, uint64_t word)
{
    hash = (hash ^ word) * 0x9e3779b97f4a7c15 + 0x632be59bd9b4e019;
    hash = (hash ^ (hash >> 32)) * 0xd6e8feb86659fd93;
    return hash ^ (hash >> 32);
}

} // namespace ucxze
