#include "test/sim/front/back_end.h"

namespace zesim
{

profile back_end::open()
{
    constexpr uint64_t gib = 1024 * mib;
    constexpr queue_group compute{engine_kind::compute, 1};
    constexpr queue_group copy{engine_kind::copy, 1};
    const profile profiles[] = {{.name = "Simulated Intel(R) Arc(TM) B580 Graphics",
                                 .pci_id = 0xe20b,
                                 .architecture = 20,
                                 .migrates = true,
                                 .link = {4, 8, 15'753'846'153},
                                 .first_address = 0xffffd00000000000,
                                 .groups = {compute, copy},
                                 .first_modes = {.capacity = 12 * gib}},
                                {.name = "Simulated Intel(R) Data Center GPU Max 1550",
                                 .pci_id = 0x0bd6,
                                 .tiles = 2,
                                 .architecture = 12,
                                 .migrates = true,
                                 .link = {5, 16, 63'015'384'615},
                                 .first_address = 0xff00000000000000,
                                 .groups = {compute, copy, {engine_kind::link, 7}},
                                 .first_modes = {.handles = handle_form::offset,
                                                 .import_closes_fd = false,
                                                 .pools = false,
                                                 .capacity = 64 * gib}},
                                {.name = "Simulated Intel(R) Iris(R) Xe Graphics",
                                 .pci_id = 0x9a49,
                                 .cards = 1,
                                 .integrated = true,
                                 .architecture = 12,
                                 .link = {-1, -1, -1},
                                 .first_address = 0xffff800100000000,
                                 .groups = {compute},
                                 .first_modes = {.handles = handle_form::legacy,
                                                 .import_closes_fd = false,
                                                 .pools = false,
                                                 .capacity = 12 * gib}}};
    return profiles[read_choice("ZESIM_PROFILE", {"bmg", "pvc", "igpu"}, 0)];
}

} // namespace zesim
