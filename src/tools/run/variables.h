// The variables that ucx_ze_run gives a program.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace ucxze::run
{

struct variable {
    std::string name;
    std::string value;
};

// Those that are not yet as they should be. A list gains our entry; any other setting that the user
// has made, in the environment or in a file, stays. Throws if `modules` cannot be used.
std::vector<variable> variables_for(const std::filesystem::path& modules);

} // namespace ucxze::run
