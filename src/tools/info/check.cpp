#include "tools/info/check.h"

#include "base/util/random.h"
#include "tools/info/child_process.h"
#include "tools/info/survey.h"

#include <unistd.h>

#include <algorithm>

namespace ucxze::info
{
namespace
{

using verb = order::verb;

struct spot {
    memory_kind kind;
    const device* gpu;
    bool is_registered = false;

    std::string name() const { return is_registered ? "registered" : describe(kind, *gpu); }
};

// Who holds the two buffers. `masked` processes each see only their own card, as the ranks of a
// job often do.
enum class setting : uint8_t { one_process, two_processes, masked };

struct path {
    setting between;
    bool is_get;
    spot near;
    spot far;

    const spot& from() const { return is_get ? far : near; }
    const spot& to() const { return is_get ? near : far; }
    transport carrier() const
    {
        return between == setting::one_process ? transport::copy : transport::ipc;
    }
    std::string way() const
    {
        return format("%s %s%s", name_of(carrier()), is_get ? "get" : "put",
                      between == setting::masked ? ", masked" : "");
    }
    std::string name() const { return way() + " from " + from().name() + " to " + to().name(); }
};

struct passage {
    std::string route;
    double seconds;
};

std::vector<path> paths_with_all_cards_seen(const node& gpus)
{
    std::vector<path> paths;
    for (const device* gpu : gpus.tiles()) {
        const spot on_device{memory_kind::device, gpu};
        const spot registered{memory_kind::pageable, gpu, true};
        for (const memory_kind near : all_kinds) {
            for (const memory_kind far : all_kinds) {
                if (place::of(near, *gpu).on_gpu() || place::of(far, *gpu).on_gpu() ||
                    gpu == gpus.tiles().front()) {
                    paths.push_back({setting::one_process, false, {near, gpu}, {far, gpu}});
                }
            }
        }
        for (const bool is_get : {false, true}) {
            paths.push_back({setting::one_process, is_get, registered, on_device});
            for (const memory_kind near : all_kinds) {
                paths.push_back({setting::two_processes, is_get, {near, gpu}, on_device});
            }
        }
        for (const device* other : gpus.tiles()) {
            if (other != gpu) {
                const spot far{memory_kind::device, other};
                paths.push_back({setting::one_process, false, on_device, far});
                paths.push_back(
                    {setting::one_process, false, on_device, {memory_kind::shared, other}});
                paths.push_back({setting::two_processes, false, on_device, far});
                paths.push_back({setting::two_processes, true, on_device, far});
            }
        }
    }
    std::ranges::stable_sort(paths, {}, &path::between);
    return paths;
}

// The plugin knows an application's pointers only if the driver resolves them in any context.
bool resolves_other_contexts(const device& gpu)
{
    const ze_context_desc_t description{ZE_STRUCTURE_TYPE_CONTEXT_DESC, nullptr, 0};
    ze_context_handle_t made = nullptr;
    ZE_CHECK(zeContextCreate, gpu.driver->handle, &description, &made);
    const context_owner context(made);
    const ze_device_mem_alloc_desc_t kind{ZE_STRUCTURE_TYPE_DEVICE_MEM_ALLOC_DESC, nullptr, 0, 0};
    void* address = nullptr;
    ZE_CHECK(zeMemAllocDevice, made, &kind, small_size, 0, gpu.handle, &address);
    const memory_owner memory(made, address, object_kind::memory);
    ze_memory_allocation_properties_t properties{};
    properties.stype = ZE_STRUCTURE_TYPE_MEMORY_ALLOCATION_PROPERTIES;
    ZE_CHECK(zeMemGetAllocProperties, gpu.driver->context.get(), address, &properties, nullptr);
    return properties.type == ZE_MEMORY_TYPE_DEVICE;
}

const char* remedy_for(ucs_status_t status)
{
    switch (status) {
    case UCS_ERR_REJECTED:
        return "; the driver reported success, so suspect the driver or the PCIe path: update the "
               "driver, check the IOMMU and ACS, and try UCX_ZE_CPU_MAP=n and "
               "UCX_ZE_ENGINE=compute";
    case UCS_ERR_UNREACHABLE:
        return "; UCP will stage such buffers through the host, and the plugin's message says why";
    case UCS_ERR_NO_MEMORY:
        return "; end other users of the GPU, or give a smaller --size";
    default:
        return "; look for a GPU hang or reset in dmesg, and update the driver";
    }
}

class checker
{
public:
    checker(report& findings, const core& parts, size_t large_size)
        : findings_(findings), core_(parts), large_size_(large_size),
          results_(findings.add("checks",
                                format("Checks: latency of %zu bytes, bandwidth of %zu bytes",
                                       small_size, large_size),
                                table::layout::grid,
                                {"transport", "from", "to", "small_route", "latency_us",
                                 "large_route", "bandwidth_gb_s", "result"}))
    {
    }

    void run()
    {
        std::vector<path> paths = paths_with_all_cards_seen(core_.gpus);
        attempt("processes that each see one card", [&] { add_masked_paths(paths); });
        for (size_t i = 0; i < paths.size() && !has_given_up(); ++i) {
            // On a terminal, each line replaces the last.
            std::fprintf(stderr, "[%zu/%zu] %s%s", i + 1, paths.size(), paths[i].name().c_str(),
                         isatty(STDERR_FILENO) != 0 ? "\033[K\r" : "\n");
            check_path(paths[i]);
        }
        std::fputs(isatty(STDERR_FILENO) != 0 ? "\033[K" : "", stderr);
        if (has_given_up()) {
            findings_.note(severity::failure, "the check",
                           "it stopped early, after repeated crashes or hangs");
            return;
        }
        attempt("small copies on an engine", [this] { measure_submission(); });
        attempt("UCP", [this] { try_ucp(); });
        attempt("closing UCX", [this] {
            for (auto& [name, process] : children_) {
                process.dismiss();
            }
        });
        print_fitted_settings();
    }

private:
    bool has_given_up() const { return lost_children_ >= 3; }

    // Returns the word for the result column.
    template <typename Work>
    const char* attempt(const std::string& where, Work work, bool may_be_unreachable = false)
    {
        where_ = where;
        try {
            work();
            return "ok";
        } catch (const child_lost& failure) {
            findings_.note(severity::failure, where, failure.what());
            children_.clear();
            ++lost_children_;
        } catch (const error& failure) {
            if (may_be_unreachable && failure.status() == UCS_ERR_UNREACHABLE) {
                return "unreachable"; // the plugin has logged why
            }
            findings_.note(severity::failure, where,
                           std::string(failure.what()) + remedy_for(failure.status()));
        }
        return "FAILED";
    }

    child_process& start(const std::string& name, const std::string& mask = "")
    {
        // Time for the plugin's own report of a hang to come first.
        const double timeout = 2 * core_.config.timeout + 1;
        return children_.try_emplace(name, mask, timeout, findings_, where_).first->second;
    }

    child_process& holder_of(const path& way, side which)
    {
        if (way.between == setting::masked) {
            const std::string& mask = masks_.at((which == side::near ? way.near : way.far).gpu);
            return start(mask, mask);
        }
        return start(way.between == setting::two_processes && which == side::far ? "far" : "near");
    }

    void add_masked_paths(std::vector<path>& paths)
    {
        const node& gpus = core_.gpus;
        // A mask counts the devices of one driver, and ours would undo the user's.
        if (gpus.tiles().front()->card == gpus.tiles().back()->card || gpus.drivers().size() > 1 ||
            std::getenv("ZE_AFFINITY_MASK") != nullptr) {
            return;
        }
        std::map<unsigned, const device*> cards;
        unsigned ordinal = 0;
        for (const device& root : gpus.devices()) {
            const std::string mask = std::to_string(root.is_root ? ordinal++ : 0);
            if (!root.is_root || cards.contains(root.card)) {
                continue;
            }
            if (const device* seen = gpus.find(start(mask, mask).first_gpu)) {
                cards[seen->card] = seen;
                masks_[seen] = mask;
            }
        }
        for (const auto& [near_card, near] : cards) {
            for (const auto& [far_card, far] : cards) {
                for (const bool is_get : {false, true}) {
                    if (near != far) {
                        paths.push_back({setting::masked,
                                         is_get,
                                         {memory_kind::device, near},
                                         {memory_kind::device, far}});
                    }
                }
            }
        }
    }

    // One transfer, whose bytes are checked, and then as many as it takes to time it.
    passage travel(const path& way, size_t bytes, unsigned window)
    {
        const auto ask = [&](side which, order given) {
            const spot& at = which == side::near ? way.near : way.far;
            given.which = which;
            given.carrier = way.carrier();
            given.is_get = way.is_get;
            given.kind = at.kind;
            given.is_registered = at.is_registered;
            given.gpu = at.gpu->uuid;
            given.bytes = bytes;
            return holder_of(way, which).ask(given);
        };
        const uint64_t near_seed = random_word();
        const uint64_t far_seed = random_word();
        ask(side::near, {.what = verb::hold, .seed = near_seed});
        const buffer_offer remote = ask(side::far, {.what = verb::hold, .seed = far_seed}).offer;
        ask(side::near, {.what = verb::connect, .remote = remote});
        const order inspect{.what = verb::inspect, .seed = way.is_get ? far_seed : near_seed};
        const side destination = way.is_get ? side::near : side::far;
        // The first copy may take a slower route, while a probe runs or memory is pinned.
        ask(side::near, {.what = verb::move});
        ask(destination, inspect);
        ask(destination, {.what = verb::refill});
        const std::string route = ask(side::near, {.what = verb::move}).text.data();
        ask(destination, inspect);
        const double seconds = ask(side::near, {.what = verb::measure, .window = window}).seconds;
        ask(destination, inspect);
        ask(side::near, {.what = verb::release});
        return {route, seconds};
    }

    void check_path(const path& way)
    {
        std::vector<cell> row{way.way(), way.from().name(), way.to().name()};
        const auto work = [&] {
            const passage small = travel(way, small_size, 1);
            row.insert(row.end(), {small.route, cell::number(small.seconds * 1e6, 2)});
            const passage large = travel(way, large_size_, 2);
            const double bandwidth = static_cast<double>(large_size_) / large.seconds;
            row.insert(row.end(), {large.route, cell::number(bandwidth / 1e9, 2)});
            if (const char* name = bandwidth_setting(way); name != nullptr && is_engine(large)) {
                bandwidths_[name].push_back(bandwidth);
            }
        };
        // Many boards have no peer-to-peer, and then a hidden card is out of reach.
        const char* result = attempt(way.name(), work, way.between == setting::masked);
        row.resize(results_.columns.size());
        row.back() = result;
        results_.rows.push_back(std::move(row));
    }

    static bool is_engine(const passage& taken)
    {
        return taken.route != name_of(route_kind::staged) &&
               taken.route != name_of(route_kind::mapped);
    }

    // The setting that estimates this path, if one does.
    static const char* bandwidth_setting(const path& way)
    {
        if (way.between != setting::one_process) {
            return nullptr;
        }
        const auto [lesser, greater] = std::minmax(way.near.kind, way.far.kind);
        if (greater != memory_kind::device || lesser == memory_kind::pageable) {
            return nullptr;
        }
        return lesser == memory_kind::pinned             ? "UCX_ZE_HOST_BW"
               : way.near.gpu == way.far.gpu             ? "UCX_ZE_LOCAL_BW"
               : way.near.gpu->card != way.far.gpu->card ? "UCX_ZE_PEER_BW"
                                                         : nullptr;
    }

    void measure_submission()
    {
        constexpr unsigned many = 64;
        const device* gpu = core_.gpus.tiles().front();
        const path download{
            setting::one_process, true, {memory_kind::pinned, gpu}, {memory_kind::device, gpu}};
        // Too large for the CPU's mapping, and still small for an engine.
        const size_t bytes = std::min<size_t>(core_.config.cpu_map_max_read, 64 << 10) + small_size;
        if (const passage alone = travel(download, bytes, 1); is_engine(alone)) {
            times_ = {{"UCX_ZE_LAT", alone.seconds},
                      {"UCX_ZE_OVERHEAD", travel(download, bytes, many).seconds}};
        }
    }

    void try_ucp()
    {
        child_process& process = start("near");
        process.ask(
            {.what = verb::hold, .gpu = core_.gpus.tiles().front()->uuid, .bytes = large_size_});
        try {
            process.ask({.what = verb::try_ucp});
        } catch (const error& failure) {
            findings_.note(severity::failure, where_,
                           format("%s, so a send of device memory would crash; UCX_TLS must allow "
                                  "ze_copy (or ze), and UCX_ACC_DEVICES must allow its device",
                                  failure.what()));
        }
    }

    void print_fitted_settings()
    {
        table& fitted = findings_.add("settings", "Settings fitted to this node, for ucx.conf",
                                      table::layout::assignments);
        for (const auto& [name, seconds] : times_) {
            fitted.set(name, format("%.0fns", seconds * 1e9));
        }
        for (auto& [name, samples] : bandwidths_) {
            std::ranges::sort(samples);
            fitted.set(name, format("%.1fMBs", samples[samples.size() / 2] / (1 << 20)));
        }
    }

    report& findings_;
    const core& core_;
    const size_t large_size_;
    table& results_;
    std::string where_;
    std::map<std::string, child_process> children_;
    std::map<const device*, std::string> masks_;
    unsigned lost_children_ = 0;
    std::map<std::string, double> times_;
    std::map<std::string, std::vector<double>> bandwidths_;
};

} // namespace

void check_node(report& findings, const core& parts, size_t large_size)
{
    for (const device* gpu : parts.gpus.tiles()) {
        if (!resolves_other_contexts(*gpu)) {
            findings.note(severity::failure, gpu->label(),
                          "the driver does not resolve memory of another context. The plugin asks "
                          "about each buffer from its own context, so it would take an "
                          "application's device memory for host memory, and the process would "
                          "crash. Use Intel's compute runtime, which tracks memory for the whole "
                          "driver; with this driver, send only host memory");
            return;
        }
    }
    checker(findings, parts, large_size).run();
}

} // namespace ucxze::info
