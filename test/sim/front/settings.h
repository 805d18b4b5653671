// What the ZESIM_* variables chose.
#pragma once

#include "test/sim/control.h"

#include <initializer_list>
#include <string_view>

namespace zesim
{

struct queue_group {
    engine_kind kind;
    uint32_t queues;
};

/// A family of GPUs.
struct profile {
    std::string name;
    uint32_t pci_id = 0;
    int cards = 2;
    int tiles = 1;
    bool integrated = false;
    unsigned architecture = 0; ///< Intel's; from 20, memory is compressed by default
    bool migrates = false;     ///< shared memory has a copy on the host and one on the device
    ze_pci_speed_ext_t link{};
    uintptr_t first_address = 0; ///< of device memory, where the CPU faults
    std::vector<queue_group> groups;
    modes first_modes;
};

enum class driver_layout { one, empty_first, per_card };
enum class hierarchy { flat, combined, composite };

struct settings {
    profile machine;
    driver_layout drivers = driver_layout::one;
    hierarchy devices = hierarchy::flat;
    uint64_t seed = 1;
    modes now;

    bool lists_tiles() const { return devices != hierarchy::composite; }
};

/// Valid once zeInit has succeeded.
settings& config();
inline const modes& mode()
{
    return config().now;
}

/// Throws std::invalid_argument, naming the variable, for a bad value.
void read_settings();
bool old_api();

/// The variable's value; empty if it is not set.
std::string variable(const char* name);
std::vector<std::string> split(const std::string& text, char separator);
uint64_t parse_number(const char* name, const std::string& text, uint64_t limit = UINT64_MAX);
/// The position in `words` of the variable's value.
size_t read_choice(const char* name, std::initializer_list<std::string_view> words, size_t unset);

/// Whether the pair of cards is one that `peer` and `refuse_import` strike.
bool faulty_pair(int card, int other);
peer_access access_between(int card, int other);

} // namespace zesim
