// Declares a setting to UCX's parser. A bad value gets one message with the variable's full name
// and is replaced by the default: refusing to open would leave the host to memcpy device memory.
#pragma once

#include <ucs/config/parser.h>

#include <cstddef>
#include <initializer_list>
#include <vector>

namespace ucxze
{

struct setting_type {
    ucs_config_parser_t parser;
    const char* accepts;
    bool (*is_valid)(const char* text); // what UCX's own parser lets through and should not
};

namespace setting_types
{
extern const setting_type yes_no;        // int
extern const setting_type yes_no_auto;   // ucs_ternary_auto_value_t
extern const setting_type index;         // unsigned
extern const setting_type count;         // unsigned long; "inf" allowed
extern const setting_type count_or_auto; // unsigned long; zero allowed
extern const setting_type limit_or_auto; // unsigned long
extern const setting_type size;          // size_t; zero allowed
extern const setting_type size_limit;    // size_t
extern const setting_type duration;      // double, seconds
extern const setting_type time_or_auto;  // double, seconds; zero stands for auto
extern const setting_type bandwidth;     // double, bytes a second; zero stands for auto
extern const setting_type folder;        // char*
// An unsigned index into `words`, which ends with a null.
setting_type one_of(const char* const* words, const char* accepts);
} // namespace setting_types

struct setting {
    const char* name;
    const char* default_value;
    const char* doc;
    size_t offset;
    setting_type type;
};

// A table in UCX's form, starting with the fields of `inherited`, if any, at offset 0. Like the
// components that point to it, it lasts as long as the process.
ucs_config_global_list_entry_t make_setting_table(const char* title, const char* prefix,
                                                  size_t size,
                                                  std::initializer_list<setting> settings,
                                                  ucs_config_field_t* inherited = nullptr);

// Logs that a value is refused, unless this very complaint was made already.
void refuse_setting(const char* variable, const char* value, const char* accepts, const char* used);
void forget_refused_settings();

} // namespace ucxze
