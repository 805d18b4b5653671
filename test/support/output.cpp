#include "test/support/output.h"

#include "test/support/process.h"

#include <ucs/debug/log_def.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <mutex>

namespace ucxze::test
{
namespace
{

struct captured_line {
    std::string text;
    bool complaint;
};

struct captured_output {
    std::mutex mutex;
    std::vector<captured_line> messages;
    std::string unfinished_line;
    ucs_log_level_t shown_level = ucs_global_opts.log_component.log_level;
};

captured_output& capture()
{
    static auto* const instance = new captured_output; // UCX still logs from its destructors
    return *instance;
}

ucs_log_func_rc_t on_log(const char*, unsigned, const char*, ucs_log_level_t level,
                         const ucs_log_component_config_t*, const char* format, va_list arguments)
{
    if (level <= UCS_LOG_LEVEL_INFO) {
        char text[2048];
        std::vsnprintf(text, sizeof text, format, arguments);
        const std::lock_guard lock(capture().mutex);
        capture().messages.push_back({text, level <= UCS_LOG_LEVEL_WARN});
    }
    const bool shown = level <= capture().shown_level || level == UCS_LOG_LEVEL_PRINT;
    return shown ? UCS_LOG_FUNC_RC_CONTINUE : UCS_LOG_FUNC_RC_STOP;
}

ssize_t on_stderr(void*, const char* data, size_t size)
{
    const std::lock_guard lock(capture().mutex);
    std::string& line = capture().unfinished_line;
    for (size_t i = 0; i < size; ++i) {
        if (data[i] == '\n') {
            capture().messages.push_back({line, line.find("LEAK") != std::string::npos});
            line.clear();
        } else {
            line += data[i];
        }
    }
    return write(STDERR_FILENO, data, size);
}

} // namespace

void show_log_level(ucs_log_level_t level)
{
    capture().shown_level = level;
    ucs_global_opts.log_component.log_level = std::max(level, UCS_LOG_LEVEL_INFO);
}

void start_capturing_output()
{
    show_log_level(capture().shown_level);
    ucs_log_push_handler(on_log);

    // The stream is replaced, not the descriptor, so that a crash's report still gets out.
    stderr = fopencookie(nullptr, "w", {nullptr, on_stderr, nullptr, nullptr});
    stderr->_fileno = STDERR_FILENO;
    std::setvbuf(stderr, nullptr, _IONBF, 0);
}

std::vector<std::string> take_messages(const std::string& part)
{
    std::vector<std::string> taken;
    const std::lock_guard lock(capture().mutex);
    std::erase_if(capture().messages, [&](const captured_line& message) {
        const bool matches = message.text.find(part) != std::string::npos;
        if (matches) {
            taken.push_back(message.text);
        }
        return matches;
    });
    return taken;
}

std::vector<std::string> take_complaints()
{
    std::vector<std::string> complaints;
    const std::lock_guard lock(capture().mutex);
    for (const captured_line& message : capture().messages) {
        if (message.complaint) {
            complaints.push_back(message.text);
        }
    }
    capture().messages.clear();
    return complaints;
}

std::string complaints_in(const std::string& output)
{
    std::string found;
    for (const char* mark : {" WARN ", " ERROR ", "LEAK"}) {
        for (const std::string& line : lines_with(output, mark)) {
            found += line + "\n";
        }
    }
    return found;
}

} // namespace ucxze::test
