// What ze_ipc sends between processes: the remote key, and the messages on an exporter's socket.
#pragma once

#include "base/device/node.h"
#include "base/util/file_descriptor.h"

#include <sys/socket.h>
#include <sys/un.h>

#include <atomic>
#include <span>
#include <type_traits>

namespace ucxze::ipc
{

// Raised with any change to this file's layouts or their meaning.
constexpr uint8_t wire_version = 2;

using token = std::array<uint64_t, 2>;

struct packed_key {
    std::array<char, 3> magic{'z', 'e', 'k'};
    uint8_t version = wire_version;
    uint32_t epoch = 0; // the exporter's invalidations so far
    uint64_t process_id = 0;
    token secret{};
    uint64_t start = 0;
    uint64_t length = 0; // zero if the memory cannot be shared
    uint64_t digest = 0; // of the buffer ids of the allocations in the range, in order
    device_uuid device{};
    // The owner may invalidate it. A peer that is paused then could not be stopped from writing,
    // so its puts go through the relay.
    uint64_t is_revocable = 0;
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
    hello,      // comes first, with the fd of a connection_page
    confirm,    // asks whether the `size` bytes at `address` still have the digest `buffer_id`
    fetch,      // asks for the allocation at `address`
    probe,      // asks for test data, made from `buffer_id`, on that allocation's device
    check,      // asks whether the test buffer leased as `object` now holds the data of `buffer_id`
    open_relay, // asks for a window on that allocation's device; with the fd of a relay_page
    doorbell,   // has requests on a relay_page, which the exporter is not polling
    release,    // has let go of a lease
    // From the exporter.
    grant, // with the dma-buf's fd
    checked,
    refuse, // with a reason
    evict,  // the lease is to go when no key uses it
    revoke, // the lease is to go now
    count
};

struct message {
    static constexpr uint8_t cpu_map = 1; // the importer would map it; the exporter allows that
    static constexpr uint8_t same_process = 2; // no fd is needed
    static constexpr uint8_t bad_key = 4;      // the refusal is the key's fault, not the driver's
    static constexpr uint8_t compressed = 8;   // the importer could open such a buffer; this is one
    static constexpr uint8_t relayed = 16;     // the grant has no fd: the memory needs a relay
    static constexpr uint8_t wrong_data = 32;  // in the test buffer
    static constexpr uint8_t is_virtual = 64;  // the granted range may be mapped anew, unannounced

    uint8_t version = wire_version;
    message_type type{};
    uint8_t flags = 0;
    uint8_t unused = 0;
    uint32_t epoch = 0;
    uint64_t lease = 0; // chosen by the importer
    token secret{};
    uint64_t address = 0;
    uint64_t size = 0;
    uint64_t buffer_id = 0;
    uint64_t object = 0;
    uint64_t object_size = 0;
    uint64_t offset = 0;
    std::array<char, 176> reason{};

    bool is_answer() const
    {
        return type == message_type::grant || type == message_type::checked ||
               type == message_type::refuse;
    }
    void set_reason(const char* text);
    // Empty unless the bytes are exactly one well-formed message.
    static std::optional<message> parse(std::span<const std::byte> bytes);
};
static_assert(std::has_unique_object_representations_v<message>);

// What an importer has to know before it has read its messages.
struct connection_page {
    std::atomic<uint32_t> oldest_valid_epoch; // of its leases
};

// Memory that an importer shares with an exporter, for the requests of one relay. The window has as
// many units as there are requests, and each request starts at the unit of its own index.
struct relay_page {
    static constexpr size_t unit = 128 << 10;
    static constexpr unsigned units = 64;

    enum class outcome : uint32_t { pending, done, stale_key, copy_failed };

    struct alignas(64) request {
        std::atomic<uint64_t> lease;
        std::atomic<uint64_t> address;
        std::atomic<uint64_t> bytes;
        std::atomic<bool> is_put;
        std::atomic<outcome> result;
    };

    alignas(64) std::atomic<uint64_t> posted; // a bit for each request that is yet to be taken
    alignas(64) std::atomic<uint32_t> polls;  // grows while the exporter attends to requests
    std::atomic<bool> is_doorbell_pending;
    std::array<request, units> requests;
};

// An exporter listens in the abstract namespace and, given a folder, there too.
struct socket_address {
    socket_address(uint64_t process_id, const std::string& folder);

    const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&address); }

    sockaddr_un address{};
    socklen_t length;
};

} // namespace ucxze::ipc
