#include "tools/info/binding.h"

#include "base/device/node.h"

#include <numa.h>
#include <sched.h>

#include <climits>
#include <map>

namespace ucxze::info
{
namespace
{

struct unit {
    std::string mask;
    int numa_node = -1;
};

// The number that the first of these variables begins with. Slurm writes "4(x2),3".
std::optional<unsigned> launcher_says(std::initializer_list<const char*> names)
{
    for (const char* name : names) {
        if (const char* text = std::getenv(name)) {
            unsigned number = 0;
            if (*text == '-' || std::sscanf(text, "%6u", &number) != 1) {
                throw error(UCS_ERR_INVALID_PARAM, format("%s='%s' is not a number", name, text));
            }
            return number;
        }
    }
    return std::nullopt;
}

// A mask counts the driver's root devices, and their tiles after a dot.
std::vector<unit> list_units(const node& gpus, bool by_tile, std::string allowed)
{
    std::erase(allowed, ' ');
    const auto allows = [&](const std::string& entry) {
        return allowed.empty() ||
               ("," + allowed + ",").find("," + entry + ",") != std::string::npos;
    };
    std::map<unsigned, unit> discrete, integrated;
    int root = -1;
    unsigned tile = 0;
    for (const device& gpu : gpus.devices()) {
        const bool starts_driver =
            gpu.index > 0 && gpus.devices()[gpu.index - 1].driver != gpu.driver;
        root = starts_driver ? 0 : root + (gpu.is_root ? 1 : 0);
        tile = gpu.is_root ? 0 : tile + 1;
        const std::string entry =
            gpu.is_root ? std::to_string(root) : format("%d.%u", root, tile - 1);
        if (!gpu.spans_tiles && (allows(entry) || allows(std::to_string(root)))) {
            unit& joined =
                (gpu.is_integrated ? integrated : discrete)[by_tile ? gpu.index : gpu.card];
            joined = {joined.mask + (joined.mask.empty() ? "" : ",") + entry, gpu.numa_node};
        }
    }
    std::vector<unit> units;
    for (const auto& [key, each] : discrete.empty() ? integrated : discrete) {
        units.push_back(each);
    }
    return units;
}

int distance_from_own_cores(int numa_node)
{
    cpu_set_t own;
    sched_getaffinity(0, sizeof own, &own);
    int nearest = INT_MAX;
    for (int cpu = 0; numa_node >= 0 && cpu < CPU_SETSIZE; ++cpu) {
        if (CPU_ISSET(cpu, &own)) {
            nearest = std::min(nearest, numa_distance(numa_node_of_cpu(cpu), numa_node));
        }
    }
    return nearest;
}

} // namespace

std::string mask_for_rank(bool by_tile)
{
    const char* const given = std::getenv("ZE_AFFINITY_MASK");
    const std::string allowed = given != nullptr ? given : "";
    unsetenv("ZE_AFFINITY_MASK");
    if (!node::has_gpu()) {
        return "";
    }
    std::vector<unit> units = list_units(node(), by_tile, allowed);
    if (units.empty()) {
        throw error(UCS_ERR_NO_DEVICE,
                    format("ZE_AFFINITY_MASK='%s' leaves no GPU", allowed.c_str()));
    }
    const unsigned rank = launcher_says({"OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID",
                                         "PALS_LOCAL_RANKID", "SLURM_LOCALID"})
                              .value_or(0);
    const unsigned ranks = launcher_says({"OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS",
                                          "PALS_LOCAL_SIZE", "SLURM_STEP_TASKS_PER_NODE"})
                               .value_or(units.size());

    std::map<int, int> distances; // by NUMA node
    int nearest = INT_MAX;
    for (const unit& each : units) {
        nearest =
            std::min(nearest, distances[each.numa_node] = distance_from_own_cores(each.numa_node));
    }
    std::erase_if(units, [&](const unit& each) { return distances[each.numa_node] != nearest; });
    const bool is_near_one_node = units.front().numa_node == units.back().numa_node;
    const auto group = std::distance(distances.begin(), distances.find(units.front().numa_node));
    const unsigned position = is_near_one_node ? position_in_group(rank, std::max(ranks, rank + 1),
                                                                   group, distances.size())
                                               : rank;
    return units[position % units.size()].mask;
}

} // namespace ucxze::info
