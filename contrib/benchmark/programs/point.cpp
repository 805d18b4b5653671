#include "contrib/benchmark/programs/point.h"

#include <algorithm>
#include <random>
#include <sstream>
#include <stdexcept>

namespace bench
{
namespace
{

place parse_place(const std::string& text)
{
    static const std::pair<const char*, memory_kind> kinds[] = {{"heap", memory_kind::heap},
                                                                {"stack", memory_kind::stack},
                                                                {"pageable", memory_kind::pageable},
                                                                {"pinned", memory_kind::pinned},
                                                                {"device", memory_kind::device}};
    size_t digits = text.find_first_of("0123456789");
    for (const auto& [name, kind] : kinds) {
        if (digits != std::string::npos && text.substr(0, digits) == name) {
            return {kind, unsigned(std::stoul(text.substr(digits)))};
        }
    }
    throw std::invalid_argument("expected a kind of memory and a rank, not '" + text + "'");
}

flow parse_flow(const std::string& text)
{
    size_t arrow = text.find_first_of("<>");
    if (arrow == std::string::npos) {
        throw std::invalid_argument("the flow '" + text + "' has neither < nor >");
    }
    place left = parse_place(text.substr(0, arrow));
    place right = parse_place(text.substr(arrow + 1));
    return text[arrow] == '>' ? flow{left, right, false} : flow{right, left, true};
}

/// Large copies start on a page, as an application's buffers would.
size_t slot_stride(size_t size)
{
    constexpr size_t page_size = 4096;
    size_t alignment = size >= page_size ? page_size : gap_size;
    return (size + gap_size + alignment - 1) / alignment * alignment;
}

} // namespace

point parse_point(const std::string& text)
{
    point parsed;
    std::istringstream words(text);
    words >> parsed.interface >> parsed.path >> parsed.size >> parsed.window >> parsed.seconds >>
        parsed.scattered >> parsed.live_allocations;
    if (!words || parsed.size == 0 || parsed.window == 0) {
        throw std::invalid_argument("'" + text +
                                    "' is not a point; contrib/bench runs this program");
    }
    std::istringstream flows(parsed.path);
    for (std::string one; std::getline(flows, one, ',');) {
        parsed.flows.push_back(parse_flow(one));
    }
    return parsed;
}

layout::layout(const point& measured)
{
    constexpr size_t cache_size = size_t{64} << 20;
    constexpr size_t most_sets = 4;
    size_t set_size = measured.size * measured.window * measured.flows.size();
    sets.resize(std::clamp(cache_size / set_size, size_t{1}, most_sets));

    std::mt19937 random(1); // every rank must draw the same layout
    for (std::vector<slot>& set : sets) {
        size_t source_offset = extent;
        for (size_t index = 0; index < measured.window; ++index) {
            // Eight sizes, from 2/9 to 16/9 of the mean.
            size_t size =
                measured.scattered ? measured.size * 2 * (index % 8 + 1) / 9 : measured.size;
            for (const flow& route : measured.flows) {
                set.push_back({&route, 0, extent, size});
                extent += slot_stride(size);
            }
        }
        auto shuffle = [&] {
            if (measured.scattered) {
                std::shuffle(set.begin(), set.end(), random);
            }
        };
        shuffle();
        for (slot& one : set) {
            one.source_offset = source_offset;
            source_offset += slot_stride(one.size);
        }
        shuffle();
    }
}

} // namespace bench
