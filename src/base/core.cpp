#include "base/core.h"

#include "base/util/log.h"
#include "base/util/shared_instance.h"

namespace ucxze
{
namespace
{

// So that a long pin or a probe that hangs holds up no other.
constexpr size_t most_service_threads = 8;

// These can be read before there is a core.
struct process_counters {
    process_counters() { stats->publish(); }
    process_counters(const process_counters&) = delete;
    process_counters& operator=(const process_counters&) = delete;
    ~process_counters() { stats->withdraw(); }

    const std::shared_ptr<counters> stats = std::make_shared<counters>();
};

struct process_core {
    explicit process_core(const std::shared_ptr<counters>& stats)
        : opened(core::open(settings::read(), stats))
    {
        stats->count_tasks_with(
            [&parts = *opened] { return parts.service.pending() + parts.releases.pending(); });
    }
    process_core(const process_core&) = delete;
    process_core& operator=(const process_core&) = delete;

    ~process_core()
    {
        opened->stats.count_tasks_with({});
        opened->service.stop(); // its tasks count
        const settings config = opened->config;
        if (config.stats != 0) {
            opened->stats.print(stderr);
        }
        opened.reset();
        if (config.leaks_debug != 0) {
            leak_tracker::print(stderr);
        }
        leak_tracker::reset();
    }

    core::owner opened;
};

} // namespace

core::core(const settings& values, std::shared_ptr<counters> counted)
    : config(values), shared_stats(std::move(counted)), stats(*shared_stats), fds(config.max_fds),
      service("ze_service", most_service_threads), releases("ze_release", 1),
      copy_threads("ze_staging", config.copy_threads),
      memory(gpus, stats, [this] { sweeps_.fire_after(memtype_cache::sweep_interval); }),
      exports(memory, fds), imports(exports, releases), mappings(memory, exports, imports, stats),
      pinned(stats, service, config.pin != 0),
      pools(config.pool != 0 ? config.pool_max_size : 0, releases), rings(stats, service),
      probed(gpus, {{config, stats, service, rings}, memory, exports, imports, pools}),
      modules(gpus, probed.resources()),
      buffers(pinned, config.pool != 0 ? config.host_buffers_max_size : 0),
      streams(memory, for_transfers()), sweeps_(timers, [this] { memory.sweep(); })
{
}

core::owner core::open(const settings& values, std::shared_ptr<counters> counted)
{
    return owner(new core(values, std::move(counted)));
}

void core::closer::operator()(core* closing) const
{
    closing->streams.close();
    closing->sweeps_.stop();
    closing->timers.stop();
    closing->service.stop();
    closing->copy_threads.stop();
    closing->releases.stop();
    if (!closing->rings.drain() || leak_tracker::has_abandoned()) {
        leak_tracker::note_abandoned(closing);
    } else {
        delete closing;
    }
}

transfer_resources core::for_transfers()
{
    return {{{config, stats, service, rings}, modules, pools},
            gpus,
            mappings,
            pinned,
            probed,
            copy_threads,
            timers};
}

struct lazy_core::hold : shared_instance<process_core> {
    using shared_instance::shared_instance;
};

struct lazy_core::counters_hold : shared_instance<process_counters> {
};

lazy_core::lazy_core(std::function<void(core&)> on_open)
    : on_open_(std::move(on_open)), counters_(std::make_unique<counters_hold>())
{
    driver_start::watch();
}

lazy_core::~lazy_core() = default;

core* lazy_core::try_open()
{
    const auto open = [this]() -> std::string {
        try {
            hold_ = std::make_unique<hold>((*counters_)->stats);
        } catch (const no_gpu& absent) {
            return absent.what();
        }
        core& parts = *(*hold_)->opened;
        if (on_open_) {
            on_open_(parts);
        }
        opened_ = &parts;
        return "";
    };
    if (!opening_.decide(open) && !opening_.is_known() && opening_.is_news()) {
        ucs_error("ucx-ze: GPU memory cannot be used until this passes: %s",
                  opening_.cause().c_str());
    }
    return opened_;
}

core& lazy_core::start()
{
    if (process_life::is_forked_child()) {
        throw error(UCS_ERR_NO_DEVICE, "this process was forked after its parent had started the "
                                       "driver, and so cannot use a GPU; fork first, or exec");
    }
    if (core* const parts = try_open()) {
        return *parts;
    }
    throw error(UCS_ERR_NO_DEVICE, opening_.cause());
}

} // namespace ucxze
