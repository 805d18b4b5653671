#include "tools/info/report.h"

#include "base/util/error.h"

#include <ucs/debug/log_def.h>

#include <algorithm>
#include <cmath>
#include <locale>

namespace ucxze::info
{
namespace
{

const char* name_of(severity level)
{
    return level == severity::failure ? "failure" : "warning";
}

// Names and paths are any bytes. `escape` spells control characters, and U+FFFD for what is not
// UTF-8.
std::string printable(const std::string& text, std::string (*escape)(char32_t))
{
    const auto& utf8 =
        std::use_facet<std::codecvt<char32_t, char8_t, std::mbstate_t>>(std::locale::classic());
    const auto* next = reinterpret_cast<const char8_t*>(text.data());
    const char8_t* const end = next + text.size();
    std::string result;
    while (next < end) {
        const char8_t* const start = next;
        std::mbstate_t state{};
        char32_t code = 0;
        char32_t* decoded = nullptr;
        utf8.in(state, start, end, next, &code, &code + 1, decoded);
        if (decoded == &code || (code >= 0xd800 && code <= 0xdfff)) {
            result += escape(0xfffd);
            next = start + 1;
        } else if (code < ' ' || (code >= 0x7f && code < 0xa0)) {
            result += escape(code);
        } else {
            result.append(start, next);
        }
    }
    return result;
}

std::string plain(const std::string& text)
{
    return printable(text, [](char32_t) { return std::string("?"); });
}

std::string quoted(const std::string& text)
{
    std::string escaped;
    for (const char byte : text) {
        escaped += byte == '"' || byte == '\\' ? std::string{'\\', byte} : std::string{byte};
    }
    return '"' + printable(escaped, [](char32_t code) { return format("\\u%04x", code); }) + '"';
}

std::string json_object(const std::vector<std::string>& keys, const std::vector<cell>& values)
{
    std::string members;
    for (size_t i = 0; i < keys.size(); ++i) {
        const cell& value = values[i];
        members += (i == 0 ? "" : ", ") + quoted(keys[i]) + ": ";
        members += value.type == cell::kind::words    ? quoted(value.text)
                   : value.type == cell::kind::number ? value.text
                                                      : "null";
    }
    return "{" + members + "}";
}

std::string json_of(const table& content)
{
    if (content.shape != table::layout::grid) {
        return json_object(content.columns, content.rows.front());
    }
    std::string items;
    for (const std::vector<cell>& row : content.rows) {
        items += (items.empty() ? "\n    " : ",\n    ") + json_object(content.columns, row);
    }
    return "[" + items + "]";
}

void print_aligned(std::FILE* out, const std::vector<std::vector<cell>>& lines)
{
    std::vector<int> widths(lines.front().size());
    for (const std::vector<cell>& line : lines) {
        for (size_t i = 0; i + 1 < line.size(); ++i) {
            widths[i] = std::max(widths[i], static_cast<int>(line[i].text.size()));
        }
    }
    for (const std::vector<cell>& line : lines) {
        for (size_t i = 0; i < line.size(); ++i) {
            std::fprintf(out, line[i].type == cell::kind::number ? "  %*s" : "  %-*s", widths[i],
                         plain(line[i].text).c_str());
        }
        std::fputc('\n', out);
    }
}

void print_table(std::FILE* out, const table& content)
{
    std::fprintf(out, "%s\n", content.title.c_str());
    std::vector<std::vector<cell>> lines;
    if (content.shape == table::layout::grid) {
        lines = content.rows;
        lines.emplace(lines.begin(), content.columns.begin(), content.columns.end());
    } else {
        for (size_t i = 0; i < content.columns.size(); ++i) {
            const std::string& name = content.columns[i];
            const std::string& value = content.rows.front()[i].text;
            lines.push_back(content.shape == table::layout::fields
                                ? std::vector<cell>{name, value}
                                : std::vector<cell>{format("%s=%s", name.c_str(), value.c_str())});
        }
    }
    print_aligned(out, lines);
    std::fputc('\n', out);
}

} // namespace

cell cell::number(double value, int decimals)
{
    cell made;
    if (std::isfinite(value)) {
        made.type = kind::number;
        made.text = format("%.*f", decimals, value);
    }
    return made;
}

void table::set(std::string column, cell value)
{
    columns.push_back(std::move(column));
    rows.front().push_back(std::move(value));
}

table& report::add(std::string key, std::string title, table::layout shape,
                   std::vector<std::string> columns)
{
    table& added = tables_.emplace_back(
        table{std::move(key), std::move(title), shape, std::move(columns), {}});
    added.rows.resize(shape == table::layout::grid ? 0 : 1);
    return added;
}

void report::note(severity level, const std::string& where, const std::string& message)
{
    if (std::ranges::find(findings_, message, &finding::message) == findings_.end()) {
        findings_.push_back({level, where, message});
    }
}

void report::note_logged(const std::string& where, const std::string& message, bool is_error)
{
    // The plugin goes round a path that corrupts data, but other programs on the node will not.
    const bool is_corruption = message.find("wrong data") != std::string::npos;
    note(is_error || is_corruption ? severity::failure : severity::warning, where, message);
}

size_t report::count(severity level) const
{
    return std::ranges::count(findings_, level, &finding::level);
}

void report::print_text(std::FILE* out) const
{
    for (const table& content : tables_) {
        if (!content.columns.empty() && !content.rows.empty()) {
            print_table(out, content);
        }
    }
    for (const finding& found : findings_) {
        std::fprintf(out, "%s: %s\n  %s\n\n", name_of(found.level), found.where.c_str(),
                     plain(found.message).c_str());
    }
    std::fprintf(out, "failures: %zu, warnings: %zu\n", count(severity::failure),
                 count(severity::warning));
}

void report::print_json(std::FILE* out) const
{
    std::fputs("{\n", out);
    for (const table& content : tables_) {
        std::fprintf(out, "  %s: %s,\n", quoted(content.key).c_str(), json_of(content).c_str());
    }
    table findings{"", "", table::layout::grid, {"severity", "where", "message"}, {}};
    for (const finding& found : findings_) {
        findings.rows.push_back({name_of(found.level), found.where, found.message});
    }
    std::fprintf(out, "  \"findings\": %s,\n  \"ok\": %s\n}\n", json_of(findings).c_str(),
                 count(severity::failure) == 0 ? "true" : "false");
}

void divert_log(void (*receiver)(const char* message, bool is_error))
{
    static const auto receive = receiver;
    ucs_log_level_t& shown = ucs_global_opts.log_component.log_level;
    shown = std::max(shown, UCS_LOG_LEVEL_WARN);
    ucs_log_push_handler([](const char*, unsigned, const char*, ucs_log_level_t level,
                            const ucs_log_component_config_t*, const char* pattern,
                            va_list arguments) {
        if (level != UCS_LOG_LEVEL_ERROR && level != UCS_LOG_LEVEL_WARN) {
            return UCS_LOG_FUNC_RC_CONTINUE;
        }
        char message[2048];
        std::vsnprintf(message, sizeof(message), pattern, arguments);
        receive(message, level == UCS_LOG_LEVEL_ERROR);
        return UCS_LOG_FUNC_RC_STOP;
    });
}

} // namespace ucxze::info
