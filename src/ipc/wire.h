// What ze_ipc sends between processes: the remote key, and the messages on an exporter's socket.
#pragma once

#include "base/node.h"

#include <sys/socket.h>
#include <sys/un.h>

#include <span>
#include <type_traits>

namespace ucxze::ipc
{

// Raised with any change to this file's layouts or their meaning.
constexpr uint8_t wire_version = 1;

using token = std::array<uint64_t, 2>;

struct packed_key {
    std::array<char, 3> magic{'z', 'e', 'k'};
    uint8_t version = wire_version;
    uint32_t epoch = 0; // the exporter's invalidations so far
    uint64_t process_id = 0;
    token secret{};
    uint64_t start = 0;
    uint64_t length = 0; // zero if the memory cannot be shared
    uint64_t digest = 0; // of the stamps of the allocations in the range, in order
    device_uuid device{};
    uint64_t checksum = 0;

    // Returns the key with its checksum.
    packed_key sealed() const;
    // Reads sizeof(packed_key) bytes. Throws UCS_ERR_UNREACHABLE for a key of another version, and
    // UCS_ERR_INVALID_PARAM for one that is damaged.
    static packed_key parse(const void* bytes);
};
static_assert(std::has_unique_object_representations_v<packed_key>);

enum class message_type : uint8_t {
    // From an importer.
    fetch,   // asks for the allocation at `address`
    probe,   // asks for test data, made from `stamp`, on that allocation's device
    release, // has let go of a lease
    // From the exporter.
    grant,  // with the dma-buf's fd
    refuse, // with a reason
    evict,  // the lease is to go when no key uses it
    revoke, // the lease is to go now
    count
};

struct message {
    static constexpr uint8_t cpu_map = 1; // the importer would map it; the exporter allows that
    static constexpr uint8_t same_process = 2; // no fd is needed
    static constexpr uint8_t bad_key = 4;      // the refusal is the key's fault, not the driver's

    uint8_t version = wire_version;
    message_type type{};
    uint8_t flags = 0;
    uint8_t unused = 0;
    uint32_t epoch = 0;
    uint64_t lease = 0; // chosen by the importer
    token secret{};
    uint64_t address = 0;
    uint64_t size = 0;
    uint64_t stamp = 0;
    uint64_t object = 0;
    uint64_t object_size = 0;
    uint64_t offset = 0;
    std::array<char, 176> reason{};

    void set_reason(const char* text);
    // Empty unless the bytes are exactly one well-formed message.
    static std::optional<message> parse(std::span<const std::byte> bytes);
};
static_assert(std::has_unique_object_representations_v<message>);

// An exporter listens in the abstract namespace and, given a folder, there too.
struct socket_address {
    socket_address(uint64_t process_id, const std::string& folder);

    const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&address); }

    sockaddr_un address{};
    socklen_t length;
};

} // namespace ucxze::ipc
