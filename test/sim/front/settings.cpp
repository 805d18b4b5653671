#include "settings.h"

#include "back_end.h"

#include <strings.h>

#include <cerrno>
#include <sstream>
#include <stdexcept>

namespace zesim
{
namespace
{

constexpr int max_cards = 64;

[[noreturn]] void reject(const char* name, const std::string& text, const std::string& expected)
{
    throw std::invalid_argument(std::string(name) + ": expected " + expected + ", not '" + text +
                                "'");
}

void read(const char* name, bool& value)
{
    value = read_choice(name, {"n", "y", "no", "yes", "0", "1"}, value ? 1 : 0) % 2 == 1;
}

template <typename Number>
void read(const char* name, Number& value, uint64_t limit = UINT64_MAX)
{
    if (const std::string text = variable(name); !text.empty()) {
        value = static_cast<Number>(parse_number(name, text, limit));
    }
}

template <typename Enum>
void read(const char* name, Enum& value, std::initializer_list<std::string_view> words)
{
    value = static_cast<Enum>(read_choice(name, words, static_cast<size_t>(value)));
}

void read_modes(modes& m)
{
    read("ZESIM_HANDLES", m.handles, {"legacy", "offset", "opaque"});
    read("ZESIM_IMPORT_CLOSES_FD", m.import_closes_fd);
    read("ZESIM_IMPORT_CACHE", m.import_cache);
    read("ZESIM_DENY_PIDFD", m.deny_pidfd);
    read("ZESIM_SPEC_CONTEXTS", m.spec_contexts);
    read("ZESIM_POOLS", m.pools);
    read("ZESIM_PARK_FREED", m.park_freed);
    read("ZESIM_REUSE_ADDRESSES", m.reuse_addresses);
    read("ZESIM_COMPRESSED", m.compressed);
    read("ZESIM_SPLIT_TILES", m.split_tiles);
    read("ZESIM_REFUSE_EXPORT", m.refuse_export);
    read("ZESIM_REFUSE_IMPORT", m.refuse_import);
    read("ZESIM_REFUSE_MMAP", m.refuse_mmap);
    read("ZESIM_FAIL_PCI", m.fail_pci);
    read("ZESIM_CPU_COPIES", m.cpu_copies);
    read("ZESIM_HOST_SCOPE", m.host_scope);
    read("ZESIM_STALE_PEERS", m.stale_peers);
    read("ZESIM_LOG_COPIES", m.log_copies);
    read("ZESIM_OTHERS_HANG", m.others_hang);
    read("ZESIM_ABORT_ON_VIOLATION", m.abort_on_violation);
    read("ZESIM_PEER", m.peer, {"works", "refused", "fails_at_append", "garbage"});
    read("ZESIM_KERNELS", m.kernels, {"works", "no_compiler", "never_runs"});
    if (variable("ZESIM_FAULTY_CARD") != "-1") {
        read("ZESIM_FAULTY_CARD", m.faulty_card, max_cards - 1);
    }
    read("ZESIM_DELAY_US", m.delay_us, UINT32_MAX);
    read("ZESIM_QUERY_US", m.query_us, UINT32_MAX);
    read("ZESIM_CAPACITY", m.capacity);
}

} // namespace

settings& config()
{
    static auto& instance = *new settings;
    return instance;
}

void read_settings()
{
    settings& s = config();
    s.machine = back_end::open();
    read("ZESIM_CARDS", s.machine.cards, max_cards);
    read("ZESIM_DRIVERS", s.drivers, {"one", "empty_first", "per_card"});
    read("ZESIM_SEED", s.seed);
    read("ZE_FLAT_DEVICE_HIERARCHY", s.devices, {"FLAT", "COMBINED", "COMPOSITE"});
    old_api();
    read_modes(s.machine.first_modes);
    s.now = s.machine.first_modes;
}

bool old_api()
{
    bool old = false;
    read("ZESIM_OLD_API", old);
    return old;
}

std::string variable(const char* name)
{
    const char* value = std::getenv(name);
    return value == nullptr ? "" : value;
}

std::vector<std::string> split(const std::string& text, char separator)
{
    std::vector<std::string> parts;
    std::istringstream stream(text);
    for (std::string part; std::getline(stream, part, separator);) {
        parts.push_back(part);
    }
    return parts;
}

uint64_t parse_number(const char* name, const std::string& text, uint64_t limit)
{
    char* end = nullptr;
    errno = 0;
    const uint64_t number = std::strtoull(text.c_str(), &end, text.starts_with("0x") ? 16 : 10);
    const size_t unit = std::string_view("KMG").find(static_cast<char>(std::toupper(*end)));
    size_t shift = 0;
    if (unit != std::string_view::npos) {
        shift = 10 * (unit + 1);
        ++end;
    }
    if (std::isdigit(text[0]) == 0 || *end != '\0' || errno != 0 || number > limit >> shift) {
        reject(name, text,
               limit == UINT64_MAX ? "a number" : "a number up to " + std::to_string(limit));
    }
    return number << shift;
}

size_t read_choice(const char* name, std::initializer_list<std::string_view> words, size_t unset)
{
    const std::string text = variable(name);
    if (text.empty()) {
        return unset;
    }
    std::string expected;
    for (const auto& word : words) {
        if (strcasecmp(std::string(word).c_str(), text.c_str()) == 0) {
            return &word - words.begin();
        }
        expected.append(expected.empty() ? "one of " : ", ").append(word);
    }
    reject(name, text, expected);
}

bool faulty_pair(int card, int other)
{
    const int faulty = mode().faulty_card;
    return card != other && (faulty < 0 || faulty == card || faulty == other);
}

peer_access access_between(int card, int other)
{
    return faulty_pair(card, other) ? mode().peer : peer_access::works;
}

} // namespace zesim
