#pragma once

namespace ucxze
{

// Whether a memory domain is open that UCP would ask to register device memory with a network card.
bool has_card_for_device_memory();

} // namespace ucxze
