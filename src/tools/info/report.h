// What ucx_ze_info found, as tables that print as text or as JSON.
#pragma once

#include <cstdint>
#include <cstdio>
#include <deque>
#include <string>
#include <vector>

namespace ucxze::info
{

struct cell {
    cell() = default; // unknown, or not applicable
    cell(std::string words) : type(kind::words), text(std::move(words)) {}
    cell(const char* words) : cell(std::string(words)) {}
    static cell number(double value, int decimals = 0);

    enum class kind : uint8_t { none, words, number } type = kind::none;
    std::string text = "-";
};

struct table {
    // A grid is a JSON array of objects. The others have one row, and are one object.
    enum class layout : uint8_t { grid, fields, assignments };

    std::string key;
    std::string title;
    layout shape;
    std::vector<std::string> columns;
    std::vector<std::vector<cell>> rows;

    void set(std::string column, cell value);
};

enum class severity : uint8_t { warning, failure };

class report
{
public:
    table& add(std::string key, std::string title, table::layout shape,
               std::vector<std::string> columns = {});

    // `message` gives the cause and the remedy. Of equal messages, the first is kept.
    void note(severity level, const std::string& where, const std::string& message);
    // A warning or an error in UCX's log; the plugin's own name their remedy.
    void note_logged(const std::string& where, const std::string& message, bool is_error);
    size_t count(severity level) const;

    void print_text(std::FILE* out) const;
    void print_json(std::FILE* out) const;

private:
    struct finding {
        severity level;
        std::string where;
        std::string message;
    };

    std::deque<table> tables_;
    std::vector<finding> findings_;
};

// Hands UCX's warnings and errors to `receiver`, on any thread, in place of printing them.
void divert_log(void (*receiver)(const char* message, bool is_error));

} // namespace ucxze::info
