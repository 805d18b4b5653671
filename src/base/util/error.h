// Errors that carry a status and a message for the user.
#pragma once

#include <ucs/type/status.h>

#include <stdexcept>
#include <string>

namespace ucxze
{

std::string format(const char* pattern, ...) __attribute__((format(printf, 1, 2)));

// What set-up code throws; the functions that a host calls turn it into a log line and a status.
class error : public std::runtime_error
{
public:
    error(ucs_status_t status, const std::string& what) : std::runtime_error(what), status_(status)
    {
    }
    ucs_status_t status() const { return status_; }

private:
    ucs_status_t status_;
};

[[noreturn]] void throw_errno(const std::string& action);

} // namespace ucxze
