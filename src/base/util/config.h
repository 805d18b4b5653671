// The settings that both transports share. Each transport declares its own beside its code.
#pragma once

#include <ucs/config/parser.h>
#include <ucs/config/types.h>

#include <cstddef>

namespace ucxze
{

enum class engine_choice : unsigned { automatic, copy, compute };

struct settings {
    engine_choice engine;
    int ring_check;
    int kernels;
    ucs_ternary_auto_value_t cpu_map;
    size_t cpu_map_max_write;
    size_t cpu_map_max_read;
    int pool;
    size_t pool_max_size;
    size_t host_buffers_max_size;
    int pin;
    unsigned long copy_threads;
    unsigned long max_fds;
    double timeout;
    // Estimates; zero stands for auto.
    double latency;
    double overhead;
    double host_bandwidth;
    double local_bandwidth;
    double peer_bandwidth;
    int stats;
    int leaks_debug;

    static ucs_config_global_list_entry_t& table();
    // From the environment and ucx.conf, with copy_threads and max_fds resolved to numbers.
    static settings read();
};

} // namespace ucxze
