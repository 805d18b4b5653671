// How the measuring programs take times, and tell contrib/bench of them.
#pragma once

#include <ucs/vfs/base/vfs_obj.h>

#include <chrono>
#include <cstdio>
#include <string>
#include <thread>

namespace bench
{

inline double seconds_now()
{
    return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch())
        .count();
}

inline std::string as_nanoseconds(double seconds)
{
    return ' ' + std::to_string(seconds * 1e9);
}

inline void tell_driver(const std::string& text)
{
    std::printf("bench: %s\n", text.c_str());
    std::fflush(stdout);
}

/// The plugin builds its kernels in the background, once for a process.
inline void wait_for_plugin()
{
    for (bool is_busy = true; is_busy;) {
        ucs_string_buffer_t tasks;
        ucs_string_buffer_init(&tasks);
        is_busy = ucs_vfs_path_read_file("/ze/service_tasks", &tasks) == UCS_OK &&
                  std::stoul(ucs_string_buffer_cstr(&tasks)) > 0;
        ucs_string_buffer_cleanup(&tasks);
        std::this_thread::sleep_for(std::chrono::milliseconds(is_busy ? 1 : 0));
    }
}

/// Samples until time is up; a sample that is too short doubles the rounds instead.
/// `time_rounds` runs so many, and returns their seconds. Each figure is for one copy.
template <typename timer>
std::string take_samples(double allowed, size_t least_rounds, size_t copies_in_round,
                         timer time_rounds)
{
    constexpr double sample_share = 1.0 / 32;
    constexpr size_t least_samples = 3;
    std::string figures;
    size_t count = 1;
    size_t samples = 0;
    size_t rounds_done = 0;
    for (double spent = 0;
         spent < allowed || samples < least_samples || rounds_done < least_rounds;) {
        double seconds = time_rounds(count);
        spent += seconds;
        rounds_done += count;
        if (seconds < allowed * sample_share) {
            count *= 2;
        } else {
            figures += as_nanoseconds(seconds / double(count * copies_in_round));
            ++samples;
        }
    }
    return figures;
}

} // namespace bench
