#include "tools/run/variables.h"

#include <algorithm>
#include <fstream>
#include <optional>
#include <stdexcept>

namespace ucxze::run
{
namespace
{

using std::filesystem::path;
using value = std::optional<std::string>;

value in_environment(const std::string& name)
{
    const char* const found = std::getenv(name.c_str());
    return found != nullptr ? value(found) : std::nullopt;
}

std::string trimmed(const std::string& text)
{
    constexpr const char* blanks = " \t\r";
    const size_t first = text.find_first_not_of(blanks);
    return first == std::string::npos
               ? ""
               : text.substr(first, text.find_last_not_of(blanks) + 1 - first);
}

// UCX and Open MPI both write `name = value`, and the last line counts. Neither library can be
// asked: libucs takes 0.4 s to load, and changes how signals are handled.
value in_file(const path& file, const std::string& name)
{
    value found;
    std::ifstream lines(file);
    for (std::string line; std::getline(lines, line);) {
        line.erase(0, line.starts_with("\xef\xbb\xbf") ? 3 : 0);
        if (const size_t sign = line.find('=');
            sign != std::string::npos && trimmed(line.substr(0, sign)) == name) {
            found = trimmed(line.substr(sign + 1));
        }
    }
    return found;
}

value ucx_setting(const std::string& name)
{
    value found = in_environment(name);
    for (const value& folder : {value("."), in_environment("UCX_CONFIG_DIR"),
                                in_environment("HOME"), value(UCX_CONFIG_FOLDER)}) {
        found = !found && folder ? in_file(path(*folder) / "ucx.conf", name) : found;
    }
    return found;
}

// The site's own file does not count: Debian's turns UCX off.
value open_mpi_setting(const std::string& name)
{
    const value found = in_environment("OMPI_MCA_" + name);
    const value home = in_environment("HOME");
    return found || !home ? found : in_file(path(*home) / ".openmpi/mca-params.conf", name);
}

bool lists(std::string entries, const std::string& entry)
{
    std::replace(entries.begin(), entries.end(), ' ', ':');
    return (":" + entries + ":").find(":" + entry + ":") != std::string::npos;
}

} // namespace

std::vector<variable> variables_for(const path& modules)
{
    if (modules.string().find_first_of(" :") != std::string::npos) {
        throw std::runtime_error("the dynamic loader cannot take a space or a colon in '" +
                                 modules.string() + "'; install ucx-ze elsewhere");
    }
    std::vector<variable> changed;
    const auto append = [&](const char* name, const value& present, const std::vector<path>& ours) {
        std::string entries = present.value_or("");
        for (const path& entry : ours) {
            entries += lists(entries, entry) ? "" : (entries.empty() ? "" : ":") + entry.string();
        }
        if (entries != in_environment(name).value_or("")) {
            changed.push_back({name, entries});
        }
    };
    const auto set_unless = [&](bool is_set, const std::string& name, const char* wanted) {
        if (!is_set) {
            changed.push_back({name, wanted});
        }
    };

    append("UCX_PLUGIN_PATH", ucx_setting("UCX_PLUGIN_PATH"), {modules});
    set_unless(ucx_setting("UCX_SELECT_DISTANCE_MD").has_value(), "UCX_SELECT_DISTANCE_MD",
               "ze_cpy");
    // Last, so that a preloaded profiler sees the application's own arguments.
    std::vector<path> preloaded{modules / "libucx_ze_preload.so", modules / "libucx_ze_mpi.so"};
    std::erase_if(preloaded, [](const path& library) { return !exists(library); });
    append("LD_PRELOAD", in_environment("LD_PRELOAD"), preloaded);

    // Ours comes first, since Open MPI stops at a folder that is missing. The shorter name would be
    // passed on to PMIx, which then fails to find its own components.
    const std::string long_name = "opal_mca_base_component_path";
    const std::string others = open_mpi_setting(long_name).value_or(
        open_mpi_setting("mca_base_component_path").value_or("SYSTEM_DEFAULT:USER_DEFAULT"));
    if (!lists(others, modules)) {
        changed.push_back({"OMPI_MCA_" + long_name, modules.string() + ":" + others});
    }
    for (const auto& [name, wanted] :
         {std::pair("accelerator", "ze,null"), {"pml", "ucx"}, {"osc", "ucx"}}) {
        set_unless(open_mpi_setting(name).has_value(), std::string("OMPI_MCA_") + name, wanted);
    }
    // Otherwise Open MPI leaves UCX out on a node without Mellanox cards.
    for (const std::string list : {"tls", "devices"}) {
        set_unless(open_mpi_setting("opal_common_ucx_" + list) ||
                       open_mpi_setting("pml_ucx_" + list) || open_mpi_setting("osc_ucx_" + list),
                   "OMPI_MCA_opal_common_ucx_" + list, "any");
    }

    // MPICH's own shared-memory path would touch device memory with the CPU.
    for (const auto& [name, wanted] : {std::pair("CH4_NETMOD", "ucx"), {"NOLOCAL", "1"}}) {
        set_unless(in_environment(std::string("MPIR_CVAR_") + name) ||
                       in_environment(std::string("MPICH_") + name),
                   std::string("MPIR_CVAR_") + name, wanted);
    }
    return changed;
}

} // namespace ucxze::run
