#pragma once

#include "base/util/error.h"

#include <sys/random.h>

#include <cstdint>

namespace ucxze
{

// Fit for secrets.
inline uint64_t random_word()
{
    uint64_t word = 0;
    if (getentropy(&word, sizeof(word)) != 0) {
        throw_errno("getentropy");
    }
    return word;
}

} // namespace ucxze
