#include "base/util/config_parser.h"

#include "base/util/error.h"

#include <strings.h>
#include <sys/stat.h>
#include <ucs/debug/log_def.h>

#include <cctype>
#include <cstdlib>
#include <cstring>
#include <list>
#include <mutex>
#include <set>
#include <string>

namespace ucxze
{
namespace
{

bool is_word(const char* text, const char* word)
{
    return strcasecmp(text, word) == 0;
}

bool is_whole_number(const char* text)
{
    const size_t digits = std::strspn(text, "0123456789");
    return digits > 0 && digits < 10 && text[digits] == '\0';
}

bool is_positive(const char* text)
{
    return std::strtod(text, nullptr) > 0;
}

bool is_count(const char* text)
{
    return is_word(text, "inf") || (is_whole_number(text) && is_positive(text));
}

bool is_size(const char* text)
{
    return is_word(text, "inf") ||
           (std::isdigit(text[0]) != 0 && std::strchr(text, '.') == nullptr);
}

bool is_duration(const char* text)
{
    constexpr double a_year = 3.2e7;
    return is_positive(text) && std::strtod(text, nullptr) < a_year;
}

bool is_folder(const char* text)
{
    // What is left of a socket address after the socket's own name.
    constexpr size_t longest = 66;
    struct stat status {
    };
    return text[0] == '\0' || (text[0] == '/' && std::strlen(text) <= longest &&
                               stat(text, &status) == 0 && S_ISDIR(status.st_mode));
}

bool is_anything(const char* /*text*/)
{
    return true;
}

// Wraps the parser of a double so that "auto" is read and written as zero.
template <auto Read, auto Write>
ucs_config_parser_t zero_is_auto(ucs_config_parser_t parser)
{
    parser.read = [](const char* text, void* value, const void* arg) {
        *static_cast<double*>(value) = 0;
        return is_word(text, "auto") ? 1 : Read(text, value, arg);
    };
    parser.write = [](char* text, size_t max, const void* value, const void* arg) {
        return *static_cast<const double*>(value) == 0 ? snprintf(text, max, "auto")
                                                       : Write(text, max, value, arg);
    };
    return parser;
}

bool is_positive_or_auto(const char* text)
{
    return is_word(text, "auto") || is_duration(text);
}

struct checked_setting : setting {
    std::string variable;

    static const checked_setting& of(const void* arg)
    {
        return *static_cast<const checked_setting*>(arg);
    }
};

int read_checked(const char* text, void* value, const void* arg)
{
    const checked_setting& self = checked_setting::of(arg);
    const ucs_config_parser_t& parser = self.type.parser;
    if (self.type.is_valid(text) && parser.read(text, value, parser.arg) == 1) {
        return 1;
    }
    refuse_setting(self.variable.c_str(), text, self.type.accepts, self.default_value);
    return parser.read(self.default_value, value, parser.arg);
}

ucs_config_parser_t checking_parser(const checked_setting& self)
{
    return {
        .read = read_checked,
        .write =
            [](char* text, size_t max, const void* value, const void* arg) {
                const ucs_config_parser_t& parser = checked_setting::of(arg).type.parser;
                return parser.write(text, max, value, parser.arg);
            },
        // No parser that we wrap reads its argument in these two.
        .clone = self.type.parser.clone,
        .release = self.type.parser.release,
        .help =
            [](char* text, size_t max, const void* arg) {
                snprintf(text, max, "%s", checked_setting::of(arg).type.accepts);
            },
        .doc = ucs_config_doc_nop,
        .arg = &self,
    };
}

struct lasting_state {
    std::list<checked_setting> settings;
    std::list<std::vector<ucs_config_field_t>> tables;
    std::mutex mutex;
    std::set<std::string> complaints;
};

lasting_state& lasting()
{
    static auto* state = new lasting_state; // UCX may read the tables in its own destructors
    return *state;
}

} // namespace

namespace setting_types
{

const setting_type yes_no{UCS_CONFIG_TYPE_BOOL, "y or n", is_anything};
const setting_type yes_no_auto{UCS_CONFIG_TYPE_TERNARY_AUTO, "auto, y or n",
                               [](const char* text) { return !is_word(text, "try"); }};
const setting_type index{UCS_CONFIG_TYPE_UINT, "a whole number from 0", is_whole_number};
const setting_type count{UCS_CONFIG_TYPE_ULUNITS, "a whole number from 1, or inf", is_count};
const setting_type count_or_auto{
    UCS_CONFIG_TYPE_ULUNITS, "a whole number from 0 to 64, or auto", [](const char* text) {
        return is_word(text, "auto") || (is_whole_number(text) && std::atol(text) <= 64);
    }};
const setting_type limit_or_auto{
    UCS_CONFIG_TYPE_ULUNITS, "a whole number from 1, inf or auto",
    [](const char* text) { return is_word(text, "auto") || is_count(text); }};
const setting_type size{UCS_CONFIG_TYPE_MEMUNITS, "a size such as 0, 256, 4K or 64M, or inf",
                        is_size};
const setting_type size_limit{UCS_CONFIG_TYPE_MEMUNITS, "a size above 0 such as 64M or 2G, or inf",
                              [](const char* text) { return is_size(text) && is_positive(text); }};
const setting_type duration{UCS_CONFIG_TYPE_TIME, "a time above 0 such as 500ms or 10s",
                            is_duration};
const setting_type time_or_auto{
    zero_is_auto<ucs_config_sscanf_time, ucs_config_sprintf_time>(UCS_CONFIG_TYPE_TIME),
    "a time above 0 such as 4us, or auto", is_positive_or_auto};
const setting_type bandwidth{
    zero_is_auto<ucs_config_sscanf_bw, ucs_config_sprintf_bw>(UCS_CONFIG_TYPE_BW),
    "a bandwidth above 0 such as 50000MBs or 25GB/s, or auto", is_positive_or_auto};
const setting_type folder{UCS_CONFIG_TYPE_STRING,
                          "the absolute path of an existing folder, at most 66 characters long",
                          is_folder};

setting_type one_of(const char* const* words, const char* accepts)
{
    return {UCS_CONFIG_TYPE_ENUM(words), accepts, is_anything};
}

} // namespace setting_types

ucs_config_global_list_entry_t make_setting_table(const char* title, const char* prefix,
                                                  size_t size,
                                                  std::initializer_list<setting> settings,
                                                  ucs_config_field_t* inherited)
{
    std::vector<ucs_config_field_t>& fields = lasting().tables.emplace_back();
    if (inherited != nullptr) {
        fields.push_back({"", "", nullptr, 0, UCS_CONFIG_TYPE_TABLE(inherited)});
    }
    for (const setting& plain : settings) {
        const checked_setting& checked = lasting().settings.emplace_back(
            checked_setting{plain, format("UCX_%s%s", prefix, plain.name)});
        fields.push_back(
            {plain.name, plain.default_value, plain.doc, plain.offset, checking_parser(checked)});
    }
    fields.emplace_back();
    return {.name = title,
            .prefix = prefix,
            .table = fields.data(),
            .size = size,
            .list = {},
            .flags = 0};
}

void refuse_setting(const char* variable, const char* value, const char* accepts, const char* used)
{
    const std::lock_guard lock(lasting().mutex);
    if (lasting().complaints.insert(format("%s=%s", variable, value)).second) {
        ucs_error("%s='%s' is not valid: expected %s; using '%s'", variable, value, accepts, used);
    }
}

void forget_refused_settings()
{
    const std::lock_guard lock(lasting().mutex);
    lasting().complaints.clear();
}

} // namespace ucxze
