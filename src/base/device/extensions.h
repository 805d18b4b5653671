// What we use of Level Zero beyond API 1.4, whose headers are the oldest that we build with.
#pragma once

#include <level_zero/ze_api.h>

namespace ucxze
{

// ze_device_ip_version_ext_t
struct ip_version_properties {
    uint32_t stype = 0x1000f;
    const void* next = nullptr;
    uint32_t version = 0;

    unsigned architecture() const { return version >> 22; }
};

// zex_memory_free_callback_ext_desc_t
struct free_callback_description {
    uint32_t stype = 0x30030;
    const void* next = nullptr;
    void (*callback)(void* argument) = nullptr;
    void* argument = nullptr;
};

// ZE_RESULT_ERROR_INCOMPATIBLE_RESOURCE
constexpr uint32_t incompatible_resource = 0x7fff0003;

} // namespace ucxze
