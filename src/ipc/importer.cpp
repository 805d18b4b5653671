#include "ipc/importer.h"

#include "base/hash.h"
#include "base/trial.h"

namespace ucxze::ipc
{
namespace
{

peer_error peer_gone()
{
    return {UCS_ERR_CONNECTION_RESET,
            "the peer has ended, or its socket is out of reach (across network namespaces, set "
            "UCX_ZE_IPC_SOCKET_DIR to a shared folder)"};
}

peer_error peer_silent()
{
    return {UCS_ERR_ENDPOINT_TIMEOUT,
            "the peer does not answer; it is paused, or short of CPU time; new keys take ze_ipc "
            "when it runs again"};
}

peer_error key_is_stale(const char* cause)
{
    return {UCS_ERR_INVALID_ADDR,
            format("%s; keep memory registered until peers are done with it", cause)};
}

} // namespace

importer::importer(runtime& host, uint64_t process_id, const md_settings& config,
                   const device& default_device)
    : host_(host), process_id_(process_id),
      limits_(config.enable_cache != 0 ? config.imports : cache_limits{0, 0}),
      socket_dir_(config.socket_dir), default_device_(default_device)
{
}

importer::~importer()
{
    sockets_.reset();
}

std::vector<importer::use> importer::acquire(const packed_key& key, const device* near,
                                             steady::duration patience)
{
    std::vector<use> uses;
    std::unique_lock lock(mutex_);
    fetching job{key, place_for(key, near), patience, lock};
    if (use_cached(key, uses)) {
        host_.stats.count(event::import_hits);
    } else {
        host_.stats.count(event::import_misses);
        if (key.process_id != process_id_) {
            check_link(job);
            lock.unlock();
            job.takes_compressed =
                !job.where.foreign &&
                host_.probed.compression_of(*job.where.owner) == compression::stated;
            lock.lock();
        }
        // Of a range over many mappings, most may be cached; the digest tells whether one is stale.
        if (!fetch_range(job, true, uses) && !fetch_range(job, false, uses)) {
            throw key_is_stale("the key's memory has been freed or remapped since it was packed");
        }
    }
    try {
        attach_relays(job, uses);
    } catch (...) {
        release_locked(uses);
        throw;
    }
    return uses;
}

void importer::attach_relays(const fetching& job, const std::vector<use>& uses)
{
    for (const use& each : uses) {
        const auto cached = entries_.find(each.id);
        if (cached == entries_.end() || !cached->second.held->is_relayed ||
            cached->second.held->through) {
            continue;
        }
        const std::shared_ptr<lease> held = cached->second.held;
        const std::shared_ptr<path> way = path_for(job);
        if (!way->relay) {
            file_descriptor file = shared_page::make_file();
            auto page = std::make_unique<shared_page>(file);
            const auto window = ask(
                job, {.type = message_type::open_relay, .address = job.key.start}, std::move(file));
            // Another thread may have opened one meanwhile, or the peer have ended.
            if (path_for(job) != way) {
                throw peer_gone();
            }
            if (!way->relay) {
                way->relay = std::make_shared<relay_client>(connect(job.key.process_id).link,
                                                            std::move(page), window->granted);
            }
        }
        if (!held->through) {
            held->through = way->relay;
        }
    }
}

importer::entry* importer::find(const peer& from, uintptr_t address)
{
    const auto next = from.by_base.upper_bound(address);
    return next != from.by_base.begin() && address < std::prev(next)->second->held->end()
               ? std::prev(next)->second
               : nullptr;
}

void importer::use_entry(entry& cached, std::vector<use>& uses)
{
    uses.push_back({cached.held->end(), cached.held->id, cached.held});
    if (cached.keys++ == 0) {
        busy_.splice(busy_.end(), idle_, cached.age);
    }
}

bool importer::use_cached(const packed_key& key, std::vector<use>& uses)
{
    const auto from = peers_.find(key.process_id);
    uint64_t digest = 0;
    uintptr_t next = key.start;
    while (from != peers_.end() && next - key.start < key.length) {
        entry* cached = find(from->second, next);
        if (cached == nullptr || cached->held->epoch > key.epoch) {
            break;
        }
        use_entry(*cached, uses);
        digest = mix(digest, cached->held->stamp);
        next = cached->held->end();
    }
    if (next - key.start >= key.length && digest == key.digest) {
        return true;
    }
    release_locked(std::exchange(uses, {}));
    return false;
}

bool importer::fetch_range(const fetching& job, bool trust_cache, std::vector<use>& uses)
{
    const packed_key& key = job.key;
    uint64_t digest = 0;
    try {
        for (uintptr_t next = key.start; next - key.start < key.length; next = uses.back().end) {
            entry* cached = trust_cache ? find(connect(key.process_id), next) : nullptr;
            if (cached != nullptr && cached->held->epoch <= key.epoch) {
                use_entry(*cached, uses);
                digest = mix(digest, cached->held->stamp);
                continue;
            }
            // It is cached with our use counted, unless it has been revoked already.
            const std::shared_ptr<lease> granted =
                ask(job, {.type = message_type::fetch, .address = next})->granted;
            uses.push_back({granted->end(), granted->id, granted});
            digest = mix(digest, granted->stamp);
            if (granted->base > next || granted->end() <= next) {
                throw peer_error(UCS_ERR_IO_ERROR,
                                 "the peer granted other memory than was asked for");
            }
        }
    } catch (...) {
        release_locked(std::exchange(uses, {}));
        throw;
    }
    if (digest != key.digest) {
        release_locked(std::exchange(uses, {}));
    }
    return digest == key.digest;
}

// On the owner's card if we can see it: from there, any route is open, staging included.
place importer::place_for(const packed_key& key, const device* near) const
{
    const device* owner = host_.gpus.find(key.device);
    place where = place::memory_of(owner != nullptr  ? *owner
                                   : near != nullptr ? *near
                                                     : default_device_);
    where.foreign = owner == nullptr;
    return where;
}

std::shared_ptr<importer::path> importer::path_for(const fetching& job)
{
    std::shared_ptr<path>& known =
        connect(job.key.process_id).paths[{job.key.device, job.where.owner}];
    if (!known) {
        known = std::make_shared<path>();
    }
    return known;
}

// An import can succeed and show garbage, as it does across a bad PCIe path.
void importer::check_link(const fetching& job)
{
    const std::shared_ptr<path> way = path_for(job);
    job.lock.unlock();
    const bool works = way->works.holds([&] { return probe_link(job); });
    job.lock.lock();
    if (!works) {
        throw error(UCS_ERR_UNREACHABLE,
                    format("%s cannot use memory of the peer's card %s: %s; %s",
                           job.where.owner->label().c_str(), to_text(job.key.device).c_str(),
                           way->works.cause().c_str(),
                           job.where.foreign
                               ? "let each process see both cards (ZE_AFFINITY_MASK), and check "
                                 "the IOMMU and ACS"
                               : "update the driver"));
    }
}

// Without the lock. Each side checks what the other wrote.
std::string importer::probe_link(const fetching& job)
{
    const auto ask_locked = [&](const message& question) {
        std::unique_lock lock(mutex_);
        return ask({job.key, job.where, job.patience, lock}, question);
    };
    const device& gpu = *job.where.owner;
    const uint64_t seed = random_word();
    const std::shared_ptr<lease> known =
        ask_locked({.type = message_type::probe, .address = job.key.start, .stamp = seed})->granted;
    if (known->size < trial::bytes || known->is_relayed) {
        return "the peer's test buffer is too small";
    }
    trial test(host_);
    test.keep(known);
    buffer side;
    known->describe(side, known->base, trial::bytes);
    if (!test.holds_pattern(gpu, side.address, seed)) {
        return "a test copy delivered wrong data";
    }
    test.write_pattern(gpu, side.address, ~seed);
    const auto answer =
        ask_locked({.type = message_type::check, .stamp = ~seed, .object = known->id});
    return (answer->flags & message::wrong_data) != 0
               ? "a test copy delivered wrong data to the peer"
               : "";
}

importer::peer& importer::connect(uint64_t process_id)
{
    if (const auto known = peers_.find(process_id); known != peers_.end()) {
        return known->second;
    }
    std::shared_ptr<channel> link;
    try {
        if (!sockets_) {
            sockets_.emplace(static_cast<switchboard::owner&>(*this), host_.fds);
        }
        file_descriptor socket = switchboard::connect({process_id, ""});
        if (!socket && !socket_dir_.empty()) {
            socket = switchboard::connect({process_id, socket_dir_});
        }
        if (!socket) {
            throw peer_gone();
        }
        link = sockets_->add(std::move(socket));
    } catch (const error& failure) {
        throw peer_error(failure.status(), failure.what());
    }
    peer& added = peers_[process_id];
    added.process_id = process_id;
    added.link = link;
    by_channel_[link->id] = &added;
    return added;
}

std::shared_ptr<importer::request> importer::ask(const fetching& job, message question,
                                                 file_descriptor attached)
{
    peer& from = connect(job.key.process_id);
    // A paused peer costs one wait, not one for each message. A transfer has no other route, and
    // waits.
    if (from.overdue > 0 && job.patience < std::chrono::seconds(1)) {
        throw peer_silent();
    }
    auto asked = std::make_shared<request>();
    asked->where = job.where;
    asked->type = question.type;
    question.lease = next_lease_++;
    question.secret = job.key.secret;
    if (question.type == message_type::fetch) {
        asked->flags = question.flags =
            (host_.config.cpu_map != UCS_NO ? message::cpu_map : 0) |
            (job.takes_compressed ? message::compressed : 0) |
            (from.process_id == process_id_ ? message::same_process : 0);
    }
    from.requests.emplace(question.lease, asked);
    from.link->send(question, std::move(attached));

    // `from` lasts for as long as the request is unanswered.
    if (!answered_.wait_for(job.lock, job.patience, [&asked] { return asked->is_answered; })) {
        asked->is_given_up = true;
        ++from.overdue;
        throw peer_silent();
    }
    if (asked->failure) {
        std::rethrow_exception(asked->failure);
    }
    return asked;
}

// Importing here, in the order of the messages, means that no revocation can overtake its grant.
void importer::on_answer(peer& from, const message& content, file_descriptor attached)
{
    const auto found = from.requests.extract(content.lease);
    if (!found) {
        from.link->hang_up();
        return;
    }
    request& asked = *found.mapped();
    from.overdue -= asked.is_given_up ? 1 : 0;
    try {
        if (content.type == message_type::refuse && (content.flags & message::bad_key) != 0) {
            throw key_is_stale(content.reason.data());
        }
        if (content.type == message_type::refuse) {
            throw error(UCS_ERR_UNREACHABLE,
                        format("the peer could not export it: %s", content.reason.data()));
        }
        if ((content.type == message_type::checked) != (asked.type == message_type::check)) {
            throw error(UCS_ERR_UNREACHABLE, "the peer answered another question");
        }
        message grant = content;
        grant.flags = (asked.flags & message::same_process) != 0
                          ? message::same_process
                          : content.flags & (asked.flags | message::relayed);
        asked.flags = content.flags;
        if (content.type == message_type::grant) {
            asked.granted =
                std::make_shared<lease>(host_, from.link, grant, std::move(attached), asked.where);
        }
        if (asked.type == message_type::fetch && !asked.is_given_up) {
            insert(from, asked.granted);
        }
    } catch (const driver_error& failure) {
        asked.failure = std::make_exception_ptr(error(
            UCS_ERR_UNREACHABLE, format("%s; ucx_ze_info --check tests the card", failure.what())));
    } catch (...) {
        asked.failure = std::current_exception();
    }
    asked.is_answered = true;
    answered_.notify_all();
}

void importer::insert(peer& from, std::shared_ptr<lease> granted)
{
    // What it overlaps is stale, or a second lease on the same memory, which its keys may keep.
    auto old = from.by_base.lower_bound(granted->end());
    while (old != from.by_base.begin() && std::prev(old)->second->held->end() > granted->base) {
        entry& replaced = *std::prev(old)->second;
        from.by_base.erase(std::prev(old));
        replaced.is_unwanted = true;
        if (replaced.keys == 0) {
            remove(replaced);
        }
    }
    entry& added = entries_[granted->id];
    added.from = &from;
    added.keys = 1;
    added.age = busy_.insert(busy_.end(), &added);
    from.by_base[granted->base] = &added;
    cached_bytes_ += granted->size;
    added.held = std::move(granted);
    trim();
}

void importer::remove(entry& cached)
{
    if (const auto indexed = cached.from->by_base.find(cached.held->base);
        indexed != cached.from->by_base.end() && indexed->second == &cached) {
        cached.from->by_base.erase(indexed);
    }
    (cached.keys == 0 ? idle_ : busy_).erase(cached.age);
    cached_bytes_ -= cached.held->size;
    cached.held->is_revoked = true;
    const uint64_t id = cached.held->id;
    entries_.erase(id);
}

void importer::trim()
{
    while (!idle_.empty() && limits_.exceeded_by(entries_.size(), cached_bytes_)) {
        host_.stats.count(event::import_evictions);
        remove(*idle_.front());
    }
}

void importer::release(const std::vector<use>& uses)
{
    const std::lock_guard lock(mutex_);
    release_locked(uses);
}

void importer::release_locked(const std::vector<use>& uses)
{
    for (const use& ended : uses) {
        const auto found = entries_.find(ended.id);
        if (found == entries_.end() || --found->second.keys > 0) {
            continue;
        }
        idle_.splice(idle_.end(), busy_, found->second.age);
        if (found->second.is_unwanted) {
            remove(found->second);
        }
    }
    trim();
}

void importer::on_message(channel& from, const message& content, file_descriptor attached)
{
    const std::lock_guard lock(mutex_);
    peer& sender = *by_channel_.at(from.id);
    if (content.is_answer()) {
        on_answer(sender, content, std::move(attached));
        return;
    }
    const auto found = entries_.find(content.lease);
    if (found == entries_.end() || found->second.from != &sender) {
        return;
    }
    found->second.is_unwanted = true;
    if (content.type == message_type::revoke || found->second.keys == 0) {
        remove(found->second);
    }
}

void importer::on_ended(channel& ended)
{
    const std::lock_guard lock(mutex_);
    peer& gone = *by_channel_.extract(ended.id).mapped();
    for (const auto& [id, asked] : gone.requests) {
        asked->failure = std::make_exception_ptr(peer_gone());
        asked->is_answered = true;
    }
    for (const auto& [cards, way] : gone.paths) {
        if (way && way->relay) {
            way->relay->on_exporter_ended();
        }
    }
    for (auto next = entries_.begin(); next != entries_.end();) {
        if (entry& cached = (next++)->second; cached.from == &gone) {
            remove(cached);
        }
    }
    const uint64_t process_id = gone.process_id;
    peers_.erase(process_id);
    answered_.notify_all();
}

} // namespace ucxze::ipc
