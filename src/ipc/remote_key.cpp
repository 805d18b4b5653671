#include "ipc/remote_key.h"

#include <algorithm>
#include <cinttypes>

namespace ucxze::ipc
{

// After that UCP takes another route, which completes when the peer runs again.
constexpr auto unpack_patience = std::chrono::milliseconds(900);

remote_key::remote_key(const std::shared_ptr<importer>& imports, const packed_key& key,
                       const device* near)
    : imports_(imports), key_(key), near_(near), uses_(imports->acquire(key, near, unpack_patience))
{
}

remote_key::~remote_key()
{
    if (const std::shared_ptr<importer> imports = imports_.lock();
        imports && !process_life::is_forked_child()) {
        imports->release(uses_);
    }
}

void remote_key::check_range(uintptr_t address, size_t bytes) const
{
    const size_t offset = address - key_.start;
    if (offset > key_.length || bytes > key_.length - offset) {
        throw error(UCS_ERR_INVALID_ADDR,
                    format("%zu bytes at 0x%" PRIxPTR " lie outside the key's %" PRIu64
                           " bytes at 0x%" PRIx64,
                           bytes, address, key_.length, key_.start));
    }
}

size_t remote_key::locate(buffer& side, uintptr_t address, size_t bytes, steady::duration patience)
{
    const std::lock_guard lock(mutex_);
    std::optional<steady::time_point> deadline;
    while (true) {
        const importer::use& covering =
            *std::ranges::upper_bound(uses_, address, {}, &importer::use::end);
        if (std::shared_ptr<const lease> held = covering.held.lock(); held && !held->is_revoked) {
            bytes = std::min(bytes, covering.end - address);
            held->describe(side, address, bytes);
            side.lease = std::move(held);
            return bytes;
        }
        const std::shared_ptr<importer> imports = imports_.lock();
        // A fresh lease can be revoked at once, by the invalidation of another key to its memory.
        deadline = deadline.value_or(steady::now() + patience);
        if (!imports || steady::now() > *deadline) {
            throw error(UCS_ERR_INVALID_ADDR, "the remote key has been revoked");
        }
        imports->release(std::exchange(uses_, imports->acquire(key_, near_, patience)));
    }
}

} // namespace ucxze::ipc
