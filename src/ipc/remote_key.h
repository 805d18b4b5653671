// An unpacked key: what a uct_rkey_t of ze_ipc points to.
#pragma once

#include "ipc/importer.h"

namespace ucxze::ipc
{

class remote_key
{
public:
    remote_key(const std::shared_ptr<importer>& imports, const packed_key& key, const device* near);
    remote_key(const remote_key&) = delete;
    remote_key& operator=(const remote_key&) = delete;
    ~remote_key();

    // Throws unless the key covers the range.
    void check_range(uintptr_t address, size_t bytes) const;

    // Describes the start of a range as a local buffer, and returns how many of the bytes one
    // mapping holds. If the lease was revoked, asks the exporter again, and throws if that refuses.
    size_t locate(buffer& side, uintptr_t address, size_t bytes, steady::duration patience);

private:
    const std::weak_ptr<importer> imports_;
    const packed_key key_;
    const device* const near_;
    std::mutex mutex_; // workers may share a key
    std::vector<importer::use> uses_;
    ledger::entry<object_kind::remote_key> counted_;
};

} // namespace ucxze::ipc
