// An unpacked remote key. Workers may share one, so any thread may call.
#pragma once

#include "ipc/importer.h"

namespace ucxze::ipc
{

class rkey
{
public:
    // May wait for the peer: see importer::acquire(). The owner leaves the memory of a key for one
    // message alone until that has arrived.
    rkey(const std::shared_ptr<importer>& imports, const packed_key& key, const device* near,
         bool is_for_one_message);

    // Throws unless the key covers the range.
    void check_range(uintptr_t address, size_t bytes) const;

    // Describes the start of a range as a local buffer, and returns how many of the bytes one
    // mapping holds. Never waits: the buffer is pending until the peer has been asked, if the lease
    // was revoked or if the range is virtual and so may have been mapped anew.
    // Throws a peer_error if the peer has ended.
    size_t locate(buffer& side, direction way, uintptr_t address, size_t bytes) const;

private:
    struct leases;
    class pending_import;

    const std::shared_ptr<leases> leases_; // which transfers that are pending share
    leak_tracker::entry<object_kind::rkey> counted_;
};

// Cuts a put or get where either buffer passes into another virtual mapping, each of which is an
// import of its own. Sets `request` to the first part, and returns the others.
std::vector<copy_request> cut_at_mappings(copy_request& request, direction way, const rkey& key,
                                          uintptr_t remote, memtype_cache& memory);

} // namespace ucxze::ipc
