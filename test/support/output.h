// What UCX logs and what the plugin prints during a test.
#pragma once

#include <ucs/config/types.h>

#include <string>
#include <vector>

namespace ucxze::test
{

void start_capturing_output();
/// As UCX_LOG_LEVEL does, from now on.
void show_log_level(ucs_log_level_t level);

/// Removes and returns the log messages, down to level info, and the lines on stderr that contain
/// `part`. A warning, an error or a LEAK line that no test takes fails that test.
std::vector<std::string> take_messages(const std::string& part);

/// Clears everything captured, and returns what should not have been there.
std::vector<std::string> take_complaints();

/// The lines of another program's output that would fail a test.
std::string complaints_in(const std::string& output);

} // namespace ucxze::test
