#include "base/util/error.h"

#include <cerrno>
#include <cstdarg>
#include <cstdio>
#include <cstring>

namespace ucxze
{

std::string format(const char* pattern, ...)
{
    char text[1024];
    va_list arguments;
    va_start(arguments, pattern);
    std::vsnprintf(text, sizeof(text), pattern, arguments);
    va_end(arguments);
    return text;
}

void throw_errno(const std::string& action)
{
    throw error(UCS_ERR_IO_ERROR, action + " failed: " + std::strerror(errno));
}

} // namespace ucxze
