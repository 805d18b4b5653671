#include "base/core.h"

#include "base/util/config_parser.h"
#include "base/util/random.h"
#include "base/util/shared_instance.h"

namespace ucxze
{
namespace
{

// So that a long pin or a probe that hangs holds up no other.
constexpr size_t most_service_threads = 8;

struct process_core {
    process_core() : opened(core::open(settings::read()))
    {
        opened->stats.publish(
            [&parts = *opened] { return parts.service.pending() + parts.releases.pending(); });
        process_life::set_open(true);
    }
    process_core(const process_core&) = delete;
    process_core& operator=(const process_core&) = delete;

    ~process_core()
    {
        opened->stats.withdraw();
        opened->service.stop(); // its tasks count
        const settings config = opened->config;
        if (config.stats != 0) {
            opened->stats.print(stderr);
        }
        opened.reset();
        process_life::set_open(false);
        if (config.leaks_debug != 0) {
            leak_tracker::print(stderr);
        }
        leak_tracker::reset();
        forget_refused_settings();
    }

    core::owner opened;
};

} // namespace

core::core(const settings& values)
    : config(values), process_id(random_word()), fds(config.max_fds),
      service("ze_service", most_service_threads), releases("ze_release", 1),
      copy_threads("ze_staging", config.copy_threads),
      memory(gpus, stats, [this] { sweeps_.fire_after(memtype_cache::sweep_interval); }),
      exports(memory, fds), imports(exports, releases), mappings(memory, exports, imports, stats),
      pinned(stats, service, config.pin != 0),
      pools(config.pool != 0 ? config.pool_max_size : 0, releases), rings(stats, service),
      probed(gpus, {{config, stats, service, rings}, memory, exports, imports, pools}),
      sweeps_([this] { memory.sweep(); })
{
}

core::owner core::open(const settings& values)
{
    return owner(new core(values));
}

void core::closer::operator()(core* closing) const
{
    closing->sweeps_.stop();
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
    return {{config, stats, service, rings}, gpus, mappings, pinned, pools, probed, copy_threads};
}

struct core_ref::hold : shared_instance<process_core> {
};

core_ref::core_ref() : hold_(std::make_unique<hold>()), core_(*(*hold_)->opened) {}

core_ref::~core_ref() = default;

} // namespace ucxze
