// ze_ipc's wire formats in a test's own hands.
#pragma once

#include "ipc/wire.h"
#include "test/support/check.h"

#include <cstring>
#include <random>

namespace ucxze::test
{

template <class Value>
byte_vector bytes_of(const Value& value)
{
    const auto* start = reinterpret_cast<const uint8_t*>(&value);
    return {start, start + sizeof value};
}

template <class Value>
Value read_as(const byte_vector& bytes)
{
    check(bytes.size() >= sizeof(Value), "finding a whole value");
    Value value;
    std::memcpy(&value, bytes.data(), sizeof value);
    return value;
}

/// The key's bytes with a checksum that fits them.
byte_vector resealed(const ipc::packed_key& key);

/// Changes a few bits, bytes or words among the first `within` bytes.
byte_vector mutated(byte_vector bytes, size_t within, std::mt19937_64& random);

/// Closes its fd when the last copy goes; null for none.
using shared_fd = std::shared_ptr<const int>;
shared_fd own_fd(int fd);

struct packet {
    byte_vector bytes; ///< empty at the end of the connection
    shared_fd attached;

    ipc::message content() const { return read_as<ipc::message>(bytes); }
};

/// A blocking socket at an exporter's address, or connected to one.
class wire_end
{
public:
    static wire_end connect(uint64_t process_id);
    static wire_end listen(uint64_t process_id);
    wire_end accept() const;

    /// False if the other end has closed, or takes no more.
    bool send(const packet& sent) const;
    packet receive() const;
    packet ask(const ipc::message& question) const;

private:
    explicit wire_end(int fd) : fd_(own_fd(fd)) {}
    void await() const;

    shared_fd fd_;
};

} // namespace ucxze::test
