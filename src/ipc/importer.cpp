#include "ipc/importer.h"

#include "base/util/log.h"
#include "base/util/random.h"

#include <cinttypes>

namespace ucxze::ipc
{
namespace
{

// After that a host takes another route, which completes when the peer runs again.
constexpr auto answer_timeout = std::chrono::milliseconds(900);

constexpr size_t most_service_threads = 32;

} // namespace

importer::importer(const ipc_resources& shared, const ipc_settings& config,
                   const device& default_device)
    : shared_(shared), default_device_(default_device),
      cache_(config.enable_cache != 0 ? config.imports : cache_limits{0, 0}, shared.stats),
      peers_(shared, config.socket_dir, mutex_, cache_),
      service_("ze_service", most_service_threads)
{
}

void importer::stop()
{
    peers_.stop();
    service_.stop();
}

// On the owner's card if we can see it: from there, any route is open, staging included.
import_job importer::job_for(const packed_key& key, const device* near) const
{
    const device* owner = shared_.gpus.find(key.device);
    place where = place::memory_of(owner != nullptr  ? *owner
                                   : near != nullptr ? *near
                                                     : default_device_);
    where.foreign = owner == nullptr;
    return {key, where, answer_timeout};
}

lease_uses importer::acquire(const packed_key& key, const device* near)
{
    return acquire(job_for(key, near));
}

lease_uses importer::acquire(import_job job)
{
    std::unique_lock lock(mutex_);
    lease_uses uses = cache_.use_all(job.key);
    shared_.stats.count(uses.empty() ? counter_id::import_misses : counter_id::import_hits);
    if (uses.empty() && job.key.process_id != shared_.process_id) {
        check_path(lock, job);
        job.takes_compressed = !job.where.foreign && shared_.probed.ask_compression(
                                                         *job.where.owner) == compression::stated;
    }
    // Of a range over many mappings, most may be cached; the digest tells whether one is stale.
    for (const bool trust_cache : {true, false}) {
        if (uses.empty()) {
            uses = fetch_range(lock, job, trust_cache);
        }
    }
    if (uses.empty()) {
        throw peer_error::stale_key(
            "the key's memory has been freed or remapped since it was packed");
    }
    try {
        for (lease_use& each : uses) {
            if (each.is_relayed || job.wants_relay) {
                attach_relay(lock, job, each);
            }
        }
    } catch (...) {
        cache_.release(uses);
        throw;
    }
    return uses;
}

void importer::release(const lease_uses& uses)
{
    const std::lock_guard lock(mutex_);
    cache_.release(uses);
}

void importer::check_peer(const packed_key& key)
{
    const std::lock_guard lock(mutex_);
    peers_.channel_to(key.process_id);
}

void importer::acquire_later(const packed_key& key, const device* near, bool wants_relay,
                             outcome_handler done)
{
    import_job job = job_for(key, near);
    job.waits_for_paused_peer = true;
    job.wants_relay = wants_relay;
    keep_trying([this, job] { return acquire(job); },
                steady::now() + from_seconds(shared_.config.timeout), std::move(done));
}

void importer::confirm_later(const packed_key& key, outcome_handler done)
{
    import_job job = job_for(key, nullptr);
    job.waits_for_paused_peer = true;
    const auto confirm = [this, job] {
        std::unique_lock lock(mutex_);
        peers_.ask(lock, job,
                   {.type = message_type::confirm,
                    .address = job.key.start,
                    .size = job.key.length,
                    .buffer_id = job.key.digest});
        return lease_uses{};
    };
    keep_trying(confirm, steady::now() + from_seconds(shared_.config.timeout), std::move(done));
}

// A task for each attempt, since a fork or an exit waits for the one under way.
void importer::keep_trying(std::function<lease_uses()> attempt, steady::time_point deadline,
                           outcome_handler done)
{
    service_.post([this, attempt = std::move(attempt), deadline, done = std::move(done)] {
        try {
            done(attempt(), UCS_OK, "");
        } catch (const peer_error& failure) {
            if (failure.status == UCS_ERR_ENDPOINT_TIMEOUT && steady::now() < deadline) {
                return keep_trying(attempt, deadline, done);
            }
            done({}, failure.status, failure.what());
        } catch (const error& failure) {
            done({}, failure.status(), failure.what());
        }
    });
}

// Empty if the peer's allocations are not those of the key.
lease_uses importer::fetch_range(std::unique_lock<std::mutex>& lock, const import_job& job,
                                 bool trust_cache)
{
    const packed_key& key = job.key;
    lease_uses uses;
    try {
        for (uintptr_t next = key.start; next - key.start < key.length; next = uses.back().end) {
            if (trust_cache && cache_.use_at(key, next, uses)) {
                continue;
            }
            const std::shared_ptr<lease> granted =
                peers_.ask(lock, job, {.type = message_type::fetch, .address = next}).granted;
            uses.emplace_back(granted);
            if (granted->base > next || granted->end() <= next) {
                throw peer_error(UCS_ERR_IO_ERROR,
                                 "the peer granted other memory than was asked for");
            }
        }
    } catch (...) {
        cache_.release(uses);
        throw;
    }
    if (digest_of(uses) != key.digest) {
        cache_.release(std::exchange(uses, {}));
    }
    return uses;
}

void importer::attach_relay(std::unique_lock<std::mutex>& lock, const import_job& job,
                            lease_use& use)
{
    const std::shared_ptr<lease> relayed = use.held.lock();
    if (!relayed || relayed->kept_relay) {
        use.through = relayed ? relayed->kept_relay.get() : nullptr;
        return;
    }
    const std::shared_ptr<peer_path> path = peers_.path_for(job);
    if (!path->relay) {
        file_descriptor file = shared_page<relay_page>::make_file();
        auto page = std::make_unique<shared_page<relay_page>>(file);
        const message question{.type = message_type::open_relay, .address = job.key.start};
        const auto window = peers_.ask(lock, job, question, std::move(file)).granted;
        // Meanwhile, the peer may have ended, or another thread have opened one.
        if (peers_.path_for(job) != path) {
            throw peer_error::gone();
        }
        if (!path->relay) {
            path->relay = std::make_shared<relay_client>(peers_.channel_to(job.key.process_id),
                                                         std::move(page), window);
        }
    }
    if (!relayed->kept_relay) {
        relayed->kept_relay = path->relay;
    }
    use.through = relayed->kept_relay.get();
}

// An import can succeed and show garbage, as it does across a bad PCIe path.
void importer::check_path(std::unique_lock<std::mutex>& lock, const import_job& job)
{
    const std::shared_ptr<peer_path> path = peers_.path_for(job);
    if (!path->works.is_known()) {
        lock.unlock();
        std::future<void> probed = service_.submit(
            [this, path, job] { path->works.decide([&] { return probe_path(job); }); });
        // Two answers, and our own copies.
        const bool has_ended = probed.wait_for(3 * job.timeout) == std::future_status::ready;
        lock.lock();
        if (!has_ended) {
            throw error(UCS_ERR_UNREACHABLE,
                        "a test copy with the peer is still under way; new keys "
                        "take ze_ipc when it has passed");
        }
        probed.get();
    }
    if (!path->works.has_passed()) {
        throw error(UCS_ERR_UNREACHABLE,
                    format("%s cannot use memory of the peer's card %s: %s; %s",
                           job.where.owner->label().c_str(), to_text(job.key.device).c_str(),
                           path->works.cause().c_str(),
                           job.where.foreign
                               ? "let each process see both cards (ZE_AFFINITY_MASK), and check "
                                 "the IOMMU and ACS"
                               : "update the driver"));
    }
}

// On a service thread. Each side checks what the other wrote.
std::string importer::probe_path(const import_job& job)
{
    const auto ask = [&](const message& question) {
        std::unique_lock lock(mutex_);
        return peers_.ask(lock, job, question);
    };
    const device& gpu = *job.where.owner;
    if (!job.where.foreign) {
        shared_.probed.compression_of(gpu); // the first fetch states it
    }
    const uint64_t seed = random_word();
    probe_copy test(shared_.probed.resources());
    const std::shared_ptr<lease> known = test.keep(
        ask({.type = message_type::probe, .address = job.key.start, .buffer_id = seed}).granted);
    if (known->size < probe_copy::bytes || known->is_relayed) {
        return "the peer's test buffer is too small";
    }
    buffer side;
    known->describe(side, known->base, probe_copy::bytes);
    if (!test.holds_pattern(gpu, side.address, seed)) {
        return "a test copy delivered wrong data";
    }
    test.write_pattern(gpu, side.address, ~seed);
    const auto answer = ask({.type = message_type::check, .buffer_id = ~seed, .object = known->id});
    if ((answer.flags & message::wrong_data) != 0) {
        return "a test copy delivered wrong data to the peer";
    }
    ucs_debug("ze_ipc: the probe of the peer %016" PRIx64 " on %s passed", job.key.process_id,
              gpu.name.c_str());
    return "";
}

} // namespace ucxze::ipc
