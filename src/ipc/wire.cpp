#include "ipc/wire.h"

#include "base/util/hash.h"

#include <algorithm>
#include <bit>
#include <cctype>
#include <cinttypes>
#include <cstring>

namespace ucxze::ipc
{

packed_key packed_key::sealed() const
{
    const auto words =
        std::bit_cast<std::array<uint64_t, sizeof(packed_key) / sizeof(uint64_t)>>(*this);
    packed_key key = *this;
    key.checksum = 0;
    for (const uint64_t word : std::span(words).first(words.size() - 1)) {
        key.checksum = mix(key.checksum, word);
    }
    return key;
}

packed_key packed_key::parse(const void* bytes)
{
    // A key of another version may be shorter.
    packed_key key;
    std::memcpy(static_cast<void*>(&key), bytes, offsetof(packed_key, epoch));
    if (key.magic == packed_key{}.magic && key.version != wire_version) {
        throw error(
            UCS_ERR_UNREACHABLE,
            format("the peer's key has version %u, ours %u; use one release of ucx-ze in all "
                   "processes",
                   key.version, wire_version));
    }
    std::memcpy(&key, bytes, sizeof(key));
    if (key.magic != packed_key{}.magic || key.checksum != key.sealed().checksum ||
        key.start + key.length < key.start) {
        throw error(UCS_ERR_INVALID_PARAM, "the remote key is truncated or altered");
    }
    return key;
}

void message::set_reason(const char* text)
{
    std::snprintf(reason.data(), reason.size(), "%s", text);
}

std::optional<message> message::parse(std::span<const std::byte> bytes)
{
    message parsed;
    if (bytes.size() != sizeof(parsed)) {
        return std::nullopt;
    }
    std::memcpy(&parsed, bytes.data(), sizeof(parsed));
    if (parsed.version != wire_version || parsed.type >= message_type::count) {
        return std::nullopt;
    }
    const bool fits = parsed.size > 0 && parsed.address + parsed.size > parsed.address &&
                      parsed.size <= parsed.object_size &&
                      parsed.offset <= parsed.object_size - parsed.size;
    if (parsed.type == message_type::grant && !fits) {
        return std::nullopt;
    }
    // The reason goes into our log.
    std::ranges::replace_if(
        parsed.reason,
        [](unsigned char letter) { return letter != 0 && std::isprint(letter) == 0; }, '?');
    parsed.reason.back() = '\0';
    return parsed;
}

socket_address::socket_address(uint64_t process_id, const std::string& folder)
{
    const std::string name = format("ucx-ze-%016" PRIx64, process_id);
    const std::string path = folder.empty() ? '\0' + name : folder + '/' + name;
    address.sun_family = AF_UNIX;
    length =
        offsetof(sockaddr_un, sun_path) + path.copy(address.sun_path, sizeof(address.sun_path) - 1);
}

} // namespace ucxze::ipc
