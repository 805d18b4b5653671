// The node as the plugin sees it, and the routes that it would choose.
#pragma once

#include "base/core.h"
#include "tools/info/report.h"

#include <uct/api/uct.h>

namespace ucxze::info
{

inline constexpr std::array all_kinds{memory_kind::pageable, memory_kind::pinned,
                                      memory_kind::device, memory_kind::shared};
constexpr size_t small_size = 8;
constexpr size_t default_large_size = 16 << 20;

// Such as "pinned" or "GPU0 device".
std::string describe(memory_kind kind, const device& gpu);

// Null if UCX has none of that name.
uct_component_h find_component(const std::string& name);

// True if UCX has loaded this plugin.
bool survey_ucx(report& findings);
void survey_gpus(report& findings, core& parts);
void explain_missing_gpu(report& findings);

} // namespace ucxze::info
