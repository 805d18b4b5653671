#include "tools/info/survey.h"

#include "base/transfer/migrating_transfers.h"
#include <dlfcn.h>
#include <glob.h>
#include <sys/utsname.h>
#include <ucp/api/ucp.h>
#include <ucs/config/global_opts.h>
#include <unistd.h>

#include <fstream>
#include <set>
#include <span>
#include <sstream>

namespace ucxze::info
{
namespace
{

using layout = table::layout;

std::string file_of(const void* symbol)
{
    Dl_info found{};
    return dladdr(symbol, &found) != 0 ? found.dli_fname : "";
}

// UCX's own Level Zero module has components of the same names, but not this table.
bool has_our_settings()
{
    ucs_config_global_list_entry_t* entry = nullptr;
    ucs_list_for_each(entry, &ucs_config_global_list, list)
    {
        if (std::string_view(entry->name) == settings::table().name) {
            return true;
        }
    }
    return false;
}

void survey_environment(report& findings)
{
    table& variables = findings.add("environment", "Environment", layout::assignments);
    for (char** entry = environ; *entry != nullptr; ++entry) {
        const std::string text = *entry;
        const size_t equals = text.find('=');
        if (text.starts_with("UCX_") || text.starts_with("ZE_")) {
            variables.set(text.substr(0, equals), text.substr(equals + 1));
        }
    }
}

void survey_devices(report& findings, const node& gpus)
{
    table& drivers = findings.add("drivers", "Drivers", layout::grid,
                                  {"driver", "version", "immediate_lists", "pins_host_memory"});
    for (const ze_driver& driver : gpus.drivers()) {
        drivers.rows.push_back({cell::number(driver.index),
                                format("%u.%u.%u", driver.version >> 24,
                                       driver.version >> 16 & 0xff, driver.version & 0xffff),
                                driver.has_sound_immediate_lists ? "yes" : "no",
                                driver.import_host_pointer != nullptr ? "yes" : "no"});
    }
    table& devices = findings.add(
        "devices", "Cards and tiles", layout::grid,
        {"name", "card", "driver", "uuid", "pci", "numa_node", "memory_mib", "id", "model"});
    table& groups = findings.add("queue_groups", "Queue groups that can copy", layout::grid,
                                 {"device", "engine", "ordinal", "queues"});
    for (const device& gpu : gpus.devices()) {
        devices.rows.push_back({gpu.name, cell::number(gpu.card), cell::number(gpu.driver->index),
                                to_text(gpu.uuid), gpu.pci ? cell(gpu.pci_address()) : cell(),
                                gpu.numa_node >= 0 ? cell::number(gpu.numa_node) : cell(),
                                cell::number(static_cast<double>(gpu.memory_size >> 20)),
                                format("0x%04x", gpu.model_id), gpu.model});
        for (size_t kind = 0; kind < engine_kind_count; ++kind) {
            if (const std::optional<queue_group>& group = gpu.groups[kind]) {
                groups.rows.push_back({gpu.name, name_of(static_cast<engine_kind>(kind)),
                                       cell::number(group->ordinal), cell::number(group->queues)});
            }
        }
    }
}

void survey_kernels(report& findings, core& parts)
{
    table& modules = findings.add("kernels", "Kernels, by a test with known data", layout::grid,
                                  {"device", "module", "result"});
    for (const device* gpu : parts.gpus.tiles()) {
        for (size_t index = 0; index < module_kind_count; ++index) {
            const auto kind = static_cast<module_kind>(index);
            const std::string fault = parts.modules.find_fault(*gpu, kind);
            modules.rows.push_back({gpu->name, name_of(kind), fault.empty() ? "ok" : fault});
        }
    }
}

// For an application's allocations; shared memory is taken to be on its device.
route route_between(core& parts, place from, place to, size_t bytes)
{
    const auto is_mapped = [&parts](const place& side) {
        return side.kind != memory_kind::device || parts.probed.can_map(*side.owner);
    };
    route_facts facts{.cpu_mapped = suits_cpu_map(from, to, bytes, parts.config) &&
                                    is_mapped(from) && is_mapped(to)};
    if (crosses_cards(from, to)) {
        for (place* side : {&from, &to}) {
            side->may_be_compressed =
                side->kind == memory_kind::device &&
                parts.probed.compression_of(*side->owner) != compression::none;
        }
        const device& user = engine_device(from, to);
        const place& far = from.owner == &user ? to : from;
        facts.peers_reach = far.kind == memory_kind::device &&
                            parts.probed.reaches(user, *far.owner) && !far.may_be_compressed;
    }
    if (to.migrates()) {
        bytes = std::min(bytes, migrating_transfers::turn_bytes);
    }
    return choose_route(from, to, bytes, facts, parts.config);
}

void survey_reach(report& findings, core& parts)
{
    table& matrix = findings.add("reach", "Copies between devices", layout::grid, {"from"});
    for (const device* from : parts.gpus.tiles()) {
        matrix.columns.push_back(from->name);
        std::vector<cell>& row = matrix.rows.emplace_back(1, from->name);
        for (const device* to : parts.gpus.tiles()) {
            const route way = route_between(parts, place::memory_of(*from), place::memory_of(*to),
                                            default_large_size);
            row.emplace_back(from == to                       ? "self"
                             : way.kind == route_kind::staged ? "staged"
                                                              : "direct");
        }
    }
}

void survey_routes(report& findings, core& parts)
{
    table& routes =
        findings.add("routes", "Routes by size, and the estimates for 16 MiB", layout::grid,
                     {"from", "to", "8B", "64KiB", "16MiB", "latency_us", "bandwidth_gb_s"});
    const auto add = [&](const place& from, const place& to, const device& gpu) {
        std::vector<cell>& row = routes.rows.emplace_back();
        for (const place* side : {&from, &to}) {
            row.emplace_back(describe(side->kind, side->on_gpu() ? *side->owner : gpu));
        }
        route way{};
        for (const size_t bytes : {small_size, size_t{64} << 10, default_large_size}) {
            way = route_between(parts, from, to, bytes);
            row.emplace_back(name_of(way.kind));
        }
        const route_cost cost = cost_of(way, parts.config);
        row.push_back(cell::number(cost.latency * 1e6, 1));
        row.push_back(cell::number(cost.bandwidth / 1e9, 1));
    };
    // Devices of one model have the same routes.
    std::set<uint32_t> models;
    for (const device* gpu : parts.gpus.tiles()) {
        if (!models.insert(gpu->model_id).second) {
            continue;
        }
        for (const memory_kind from : all_kinds) {
            for (const memory_kind to : all_kinds) {
                add(place::of(from, *gpu), place::of(to, *gpu), *gpu);
            }
        }
        std::set<bool> is_same_card;
        for (const device* other : parts.gpus.tiles()) {
            if (other != gpu && is_same_card.insert(other->card == gpu->card).second) {
                add(place::memory_of(*gpu), place::memory_of(*other), *gpu);
                add(place::memory_of(*gpu), place::of(memory_kind::shared, *other), *gpu);
            }
        }
    }
}

std::vector<std::string> intel_render_nodes()
{
    std::vector<std::string> nodes;
    glob_t found{};
    glob("/sys/class/drm/renderD*", 0, nullptr, &found);
    for (const std::string folder : std::span(found.gl_pathv, found.gl_pathc)) {
        std::string vendor;
        std::ifstream(folder + "/device/vendor") >> vendor;
        if (vendor == "0x8086") {
            nodes.push_back("/dev/dri" + folder.substr(folder.rfind('/')));
        }
    }
    globfree(&found);
    return nodes;
}

std::string why_no_gpu()
{
    if (const char* mask = std::getenv("ZE_AFFINITY_MASK")) {
        return format("ZE_AFFINITY_MASK='%s' may hide every device; unset it", mask);
    }
    const std::vector<std::string> nodes = intel_render_nodes();
    if (nodes.empty()) {
        return "the kernel shows no Intel render node; check that the card is present (lspci) and "
               "that the i915 or xe module has taken it (dmesg)";
    }
    if (access(nodes.front().c_str(), R_OK | W_OK) != 0) {
        return nodes.front() + " cannot be opened; join the group that owns it (often render), or "
                               "pass /dev/dri into the container";
    }
    return "the kernel has an Intel GPU, so the user-space driver (libze_intel_gpu.so.1) is "
           "missing "
           "or too old for it; install Intel's compute runtime";
}

// UCX logs this only at level debug. Empty if no folder has a plugin that fails to load.
std::string loader_error(const std::string& own_folder)
{
    char paths[PATH_MAX] = "";
    ucs_global_opts_get_value("PLUGIN_PATH", paths, sizeof paths);
    std::string all = paths + (":" + own_folder);
    std::ranges::replace(all, ',', ':');
    std::istringstream folders(all);
    for (std::string folder; std::getline(folders, folder, ':');) {
        const std::string file = folder + "/libuct_ze.so.0";
        if (access(file.c_str(), F_OK) == 0 && dlopen(file.c_str(), RTLD_LAZY) == nullptr) {
            return format("%s cannot be loaded: %s", file.c_str(), dlerror());
        }
    }
    return "";
}

} // namespace

std::string describe(memory_kind kind, const device& gpu)
{
    return place::of(kind, gpu).text();
}

uct_component_h find_component(const std::string& name)
{
    uct_component_h* components = nullptr;
    unsigned count = 0;
    if (uct_query_components(&components, &count) != UCS_OK) {
        return nullptr;
    }
    uct_component_h found = nullptr;
    for (uct_component_h candidate : std::span(components, count)) {
        uct_component_attr_t attributes{};
        attributes.field_mask = UCT_COMPONENT_ATTR_FIELD_NAME;
        if (uct_component_query(candidate, &attributes) == UCS_OK && name == attributes.name) {
            found = candidate;
        }
    }
    uct_release_component_list(components);
    return found;
}

bool survey_ucx(report& findings)
{
    uct_component_h component = find_component("ze_cpy");
    const bool is_ours = component != nullptr && has_our_settings();
    const std::string library = file_of(dlsym(RTLD_NEXT, "ucs_status_string"));
    utsname system{};
    uname(&system);

    table& software = findings.add("software", "Software", layout::fields);
    software.set("ucx_ze", PACKAGE_VERSION);
    software.set("kernel", system.release);
    software.set("ucx", ucp_get_version_string());
    software.set("ucx_library", library);
    software.set("plugin", is_ours ? cell(file_of(component)) : cell());
    survey_environment(findings);

    const std::string modules = library.substr(0, library.rfind('/')) + "/ucx";
    if (const std::string cause = is_ours ? "" : loader_error(modules); !cause.empty()) {
        findings.note(severity::failure, "UCX", "UCX did not load the plugin: " + cause);
    } else if (component == nullptr) {
        findings.note(
            severity::failure, "UCX",
            format("UCX did not load the plugin, and so takes GPU memory for host memory. "
                   "Start programs, this one too, with ucx_ze_run. Without that, only recent "
                   "releases look for libuct_ze.so.0, in UCX_PLUGIN_PATH and in %s. "
                   "UCX_MODULES must not leave out ze",
                   modules.c_str()));
    } else if (!is_ours) {
        findings.note(severity::failure, "UCX",
                      "UCX did not load the plugin, but another Level Zero module, " +
                          file_of(component) +
                          "; put this plugin's folder first in UCX_PLUGIN_PATH");
    }
    return is_ours;
}

void survey_gpus(report& findings, core& parts)
{
    survey_devices(findings, parts.gpus);
    survey_kernels(findings, parts);
    survey_reach(findings, parts);
    survey_routes(findings, parts);
}

void explain_missing_gpu(report& findings)
{
    findings.note(severity::failure, "Level Zero", "Level Zero found no GPU: " + why_no_gpu());
}

} // namespace ucxze::info
