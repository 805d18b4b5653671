// A way to a peer's memory that only the peer can copy: it moves pieces between that memory and a
// window that we have imported. Any thread may call, and nothing waits.
#pragma once

#include "base/transfer/transfer.h"

#include <optional>

namespace ucxze
{

class relay : public resource
{
public:
    // A stretch of the window.
    struct slot {
        unsigned index;
        size_t bytes;
    };

    // For as many of the bytes as there is room for; empty if there is none.
    virtual std::optional<slot> reserve(size_t bytes) = 0;
    virtual void release(slot reserved) = 0;
    virtual void describe(buffer& side, slot reserved) const = 0;

    // Has the peer copy from the slot to `remote` for a put, and the other way for a get.
    virtual void request(slot reserved, direction way, const buffer& remote) = 0;
    // Empty until the peer has done that, or has failed.
    virtual std::optional<driver_result> outcome(slot requested) = 0;
};

} // namespace ucxze
