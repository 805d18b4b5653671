#include "ipc/exporter.h"

#include "base/util/hash.h"
#include "base/util/log.h"
#include "base/util/random.h"

#include <unistd.h>

#include <algorithm>

namespace ucxze::ipc
{
namespace
{

message answer(message_type type, uint64_t lease)
{
    return {.type = type, .lease = lease};
}

void grant(channel& to, const message& request, const allocation& memory, dmabuf exported,
           uint8_t flags = 0, uint32_t epoch = UINT32_MAX)
{
    to.send({.type = message_type::grant,
             .flags = flags,
             .epoch = epoch,
             .lease = request.lease,
             .address = memory.base,
             .size = memory.size,
             .buffer_id = memory.buffer_id,
             .object = exported.object,
             .object_size = exported.size,
             .offset = exported.offset},
            std::move(exported.fd));
}

bool overlaps(const allocation& memory, uintptr_t start, size_t length)
{
    return memory.base < start + length && start < memory.end();
}

void log_fallback(counters& stats, const error& failure)
{
    stats.fall_back(
        counter_id::fallback_ipc,
        format("ze_ipc: peers reach a buffer of ours by a slower route: %s", failure.what()));
}

} // namespace

exporter::exporter(const ipc_resources& shared, const ipc_settings& config)
    : shared_(shared), limits_(config.exports), socket_dir_(config.socket_dir),
      relays_(shared, std::bind_front(&exporter::leased_memory, this)),
      sockets_("ze_export", *this, shared.fds)
{
    shared_.memory.add_listener(*this);
}

exporter::~exporter()
{
    shared_.memory.remove_listener(*this);
    sockets_.stop();
    if (is_listening_ && !socket_dir_.empty()) {
        unlink(socket_address(shared_.process_id, socket_dir_).address.sun_path);
    }
}

void exporter::admit(exportable_range& registered, const std::vector<uint64_t>& buffer_ids)
{
    const std::lock_guard lock(mutex_);
    if (!is_listening_) {
        sockets_.listen({shared_.process_id, ""});
        is_listening_ = true;
        if (!socket_dir_.empty()) {
            sockets_.listen({shared_.process_id, socket_dir_});
        }
    }
    if (!registered.has_secret) {
        registered.secret = {random_word(), random_word()};
        by_token_[registered.secret[0]] = {
            registered.secret[1], registered.start, registered.length, {}};
        registered.has_secret = true;
    }
    by_token_.at(registered.secret[0]).buffer_ids.insert(buffer_ids.begin(), buffer_ids.end());
}

void exporter::describe_range(packed_key& key, allocation part, size_t length,
                              std::vector<uint64_t>* buffer_ids)
{
    const device* const owner = part.where.owner;
    key.digest = 0;
    for (;; part = shared_.memory.verify(part.end())) {
        if (!part.shareable || part.where.owner != owner) {
            throw error(UCS_ERR_UNSUPPORTED, not_shareable);
        }
        key.device = owner->uuid;
        key.digest = mix(key.digest, part.buffer_id);
        if (buffer_ids != nullptr) {
            buffer_ids->push_back(part.buffer_id);
        }
        // A host may round a range up, past the end of its allocation.
        key.length = std::min(length, part.end() - key.start);
        if (key.length == length || !part.is_virtual) {
            return;
        }
    }
}

packed_key exporter::pack(exportable_range& registered, uintptr_t start, size_t length,
                          bool is_revocable)
{
    packed_key key{.epoch = epoch_,
                   .process_id = shared_.process_id,
                   .start = start,
                   .is_revocable = is_revocable ? 1U : 0U};
    // A host that was told to treat host or shared memory as device memory asks for keys to it.
    const allocation first = shared_.memory.verify(start);
    if (length == 0 || first.where.kind == memory_kind::pinned ||
        first.where.kind == memory_kind::shared) {
        return key.sealed();
    }
    try {
        describe_range(key, first, length, nullptr);
        if (registered.admitted_digest != key.digest) {
            std::vector<uint64_t> buffer_ids;
            describe_range(key, first, length, &buffer_ids);
            admit(registered, buffer_ids);
            registered.admitted_digest = key.digest;
        }
        key.secret = registered.secret;
    } catch (const error& failure) {
        key.length = 0;
        log_fallback(shared_.stats, failure);
    }
    return key.sealed();
}

void exporter::withdraw(const exportable_range& registered, bool invalidate)
{
    if (!registered.has_secret || process_life::is_forked_child()) {
        return;
    }
    std::unique_lock lock(mutex_);
    by_token_.erase(registered.secret[0]);
    if (!invalidate || !process_life::driver_usable()) {
        return;
    }
    // Advance the epoch, so that an invalidated key cannot use an import made later.
    ++epoch_;
    for (lease_list* list : {&leaving_, &lent_}) {
        for (auto next = list->begin(); next != list->end();) {
            if (const auto lent = next++;
                overlaps(lent->memory, registered.start, registered.length)) {
                withdraw_lease(lent, message_type::revoke);
            }
        }
    }
    // A worker is blocked meanwhile. A peer that runs needs a tenth of a second at most.
    constexpr auto patience = std::chrono::milliseconds(500);
    for (client* silent : await_releases(lock, registered.start, registered.length, patience)) {
        cut_off(*silent);
    }
    lock.unlock();
    relays_.finish_started();
}

// Waits for the revoked leases on a range, but not again for a peer that has let one wait run out.
// Returns those who still hold one.
std::set<exporter::client*> exporter::await_releases(std::unique_lock<std::mutex>& lock,
                                                     uintptr_t start, size_t length,
                                                     steady::duration limit)
{
    std::set<client*> holders;
    released_.wait_for(lock, limit, [&] {
        holders.clear();
        for (const lease& lent : leaving_) {
            if (lent.is_revoked && overlaps(lent.memory, start, length)) {
                holders.insert(lent.holder);
            }
        }
        return std::ranges::all_of(holders, &client::is_silent);
    });
    for (client* holder : holders) {
        holder->is_silent = true;
    }
    return holders;
}

// When it resumes, its copies under way fail, and no other starts without a new lease.
void exporter::cut_off(client& silent)
{
    ucs_diag("ze_ipc: a peer that does not answer loses its leases");
    if (silent.connection) {
        (*silent.connection)->oldest_valid_epoch = epoch_.load();
    }
    std::erase_if(silent.leases, [this](const auto& entry) {
        const bool is_void = entry.second->epoch < epoch_;
        if (is_void) {
            withdraw_lease(entry.second, message_type::revoke);
            forget(entry.second);
        }
        return is_void;
    });
}

void exporter::withdraw_lease(lease_list::iterator lent, message_type how)
{
    if (!lent->is_revoked) {
        lent->holder->link->send(answer(how, lent->id));
        lent->is_revoked = how == message_type::revoke;
    }
    if (!std::exchange(lent->is_leaving, true)) {
        lent_bytes_ -= lent->memory.size;
        leaving_.splice(leaving_.end(), lent_, lent);
    }
}

void exporter::forget(lease_list::iterator lent)
{
    const auto [first, last] = by_buffer_id_.equal_range(lent->memory.buffer_id);
    by_buffer_id_.erase(
        std::find_if(first, last, [lent](const auto& entry) { return entry.second == lent; }));
    lent_bytes_ -= lent->is_leaving ? 0 : lent->memory.size;
    (lent->is_leaving ? leaving_ : lent_).erase(lent);
    released_.notify_all();
}

void exporter::on_free(const allocation& freed)
{
    const std::lock_guard lock(mutex_);
    const auto [first, last] = by_buffer_id_.equal_range(freed.buffer_id);
    std::for_each(first, last, [this](const auto& entry) {
        withdraw_lease(entry.second, message_type::revoke);
    });
}

void exporter::await_release(uintptr_t base)
{
    std::unique_lock lock(mutex_);
    await_releases(lock, base, 1, std::chrono::seconds(1));
}

std::shared_ptr<channel> exporter::on_accepted(file_descriptor socket)
{
    // Clients that connect and stall give way to newer ones.
    const size_t most_unauthenticated = std::clamp<size_t>(shared_.config.max_fds / 4, 1, 256);
    std::unique_lock lock(mutex_);
    if (!unauthenticated_.empty() &&
        (unauthenticated_.size() >= most_unauthenticated || shared_.fds.is_spent())) {
        const std::shared_ptr<channel> oldest = clients_.at(*unauthenticated_.begin()).link;
        lock.unlock();
        sockets_.drop(*oldest);
        lock.lock();
    }
    try {
        std::shared_ptr<channel> link = sockets_.add(std::move(socket));
        clients_[link->id].link = link;
        unauthenticated_.insert(link->id);
        return link;
    } catch (const error& failure) {
        log_fallback(shared_.stats, failure);
        return nullptr;
    }
}

void exporter::on_ended(channel& ended)
{
    relays_.close(ended.id);
    std::unique_lock lock(mutex_);
    for (const auto& [id, lent] : clients_.at(ended.id).leases) {
        forget(lent);
    }
    unauthenticated_.erase(ended.id);
    const auto gone = clients_.extract(ended.id);
    lock.unlock();
}

void exporter::release(channel& from, uint64_t lease_id)
{
    std::unique_lock lock(mutex_);
    client& holder = clients_.at(from.id);
    holder.is_silent = false;
    if (const auto lent = holder.leases.extract(lease_id)) {
        forget(lent.mapped());
        return;
    }
    lock.unlock();
    holder.test_buffers.erase(lease_id);
    relays_.close(from.id, lease_id);
}

void exporter::on_message(channel& from, const message& content, file_descriptor attached)
{
    try {
        switch (content.type) {
        case message_type::hello:
            return on_hello(from, attached);
        case message_type::confirm:
            return answer_confirm(from, content);
        case message_type::fetch:
            return answer_fetch(from, content);
        case message_type::probe:
            return answer_probe(from, content);
        case message_type::check:
            return answer_check(from, content);
        case message_type::open_relay:
            return answer_open_relay(from, content, attached);
        case message_type::doorbell:
            return relays_.answer_doorbell();
        case message_type::release:
            return release(from, content.lease);
        default:
            sockets_.drop(from);
        }
    } catch (const error& failure) {
        message refusal = answer(message_type::refuse, content.lease);
        refusal.flags = failure.status() == UCS_ERR_REJECTED ? message::bad_key : 0;
        const bool is_drivers = dynamic_cast<const driver_error*>(&failure) != nullptr;
        refusal.set_reason(
            format("%s%s", failure.what(), is_drivers ? "; ucx_ze_info --check tests the card" : "")
                .c_str());
        from.send(refusal);
    }
}

bool exporter::is_authorised(const message& request) const
{
    const auto found = by_token_.find(request.secret[0]);
    return found != by_token_.end() && found->second.second_half == request.secret[1] &&
           request.address - found->second.start < found->second.length;
}

bool exporter::is_admitted(const message& request, const allocation& memory) const
{
    const std::lock_guard lock(mutex_);
    return is_authorised(request) &&
           by_token_.at(request.secret[0]).buffer_ids.contains(memory.buffer_id);
}

// Throws unless the request's token opens it.
allocation exporter::memory_named_by(channel& from, const message& request)
{
    {
        const std::lock_guard lock(mutex_);
        if (!is_authorised(request)) {
            throw error(UCS_ERR_REJECTED, "the key's memory is no longer registered");
        }
        unauthenticated_.erase(from.id);
    }
    const allocation memory = shared_.memory.verify(request.address);
    if (!is_admitted(request, memory)) {
        throw error(UCS_ERR_REJECTED, "the key's memory has been freed");
    }
    return memory;
}

std::optional<allocation> exporter::leased_memory(uint64_t client_id, uint64_t lease_id) const
{
    const std::lock_guard lock(mutex_);
    const auto& leases = clients_.at(client_id).leases;
    const auto found = leases.find(lease_id);
    return found != leases.end() ? std::optional(found->second->memory) : std::nullopt;
}

// No lease may go to an importer that could not be cut off.
void exporter::on_hello(channel& from, const file_descriptor& page)
{
    try {
        const std::lock_guard lock(mutex_);
        clients_.at(from.id).connection.emplace(page);
    } catch (const error& failure) {
        log_fallback(shared_.stats, failure);
        sockets_.drop(from);
    }
}

void exporter::answer_confirm(channel& from, const message& request)
{
    constexpr const char* remapped =
        "the key's memory has been freed or remapped since it was packed";
    message last = request;
    last.address += request.size - 1;
    memory_named_by(from, last);
    packed_key now{.start = request.address};
    try {
        describe_range(now, memory_named_by(from, request), request.size, nullptr);
    } catch (const error&) {
        throw error(UCS_ERR_REJECTED, remapped);
    }
    if (now.digest != request.buffer_id) {
        throw error(UCS_ERR_REJECTED, remapped);
    }
    from.send(answer(message_type::checked, request.lease));
}

void exporter::answer_probe(channel& from, const message& request)
{
    const device& gpu = *memory_named_by(from, request).where.owner;
    probe_copy test(shared_.probed.resources());
    const std::shared_ptr<const own_buffer> known =
        test.keep(shared_.probed.allocate_test_buffer(gpu));
    test.write_pattern(gpu, known->address(), request.buffer_id);
    grant(from, request, known->memory(), shared_.exports.export_allocation(known->memory()));
    clients_.at(from.id).test_buffers[request.lease] = known;
}

void exporter::answer_check(channel& from, const message& request)
{
    const auto& lent = clients_.at(from.id).test_buffers;
    const auto known = lent.find(request.object);
    if (known == lent.end()) {
        throw error(UCS_ERR_REJECTED, "no such test buffer is lent");
    }
    probe_copy test(shared_.probed.resources());
    test.keep(known->second);
    const bool is_right = test.holds_pattern(*known->second->memory().where.owner,
                                             known->second->address(), request.buffer_id);
    from.send({.type = message_type::checked,
               .flags = is_right ? uint8_t{0} : message::wrong_data,
               .lease = request.lease});
}

void exporter::answer_open_relay(channel& from, const message& request, const file_descriptor& page)
{
    const device& gpu = *memory_named_by(from, request).where.owner;
    const auto window = std::make_shared<own_buffer>(
        shared_.memory, allocate_for_export(gpu, relay_page::unit * relay_page::units));
    dmabuf exported = shared_.exports.export_allocation(window->memory());
    relays_.open(from.id, request.lease, window, page);
    grant(from, request, window->memory(), std::move(exported));
}

void exporter::answer_fetch(channel& from, const message& request)
{
    const allocation memory = memory_named_by(from, request);
    const device& gpu = *memory.where.owner;
    const auto lend_without_fd = [&](uint8_t flags) {
        lend(from, request, memory, {{}, memory.size}, flags);
    };
    if ((request.flags & message::same_process) != 0) {
        return lend_without_fd(0);
    }
    if (!memory.is_never_compressed() &&
        shared_.probed.compression_of(gpu) == compression::hidden) {
        return lend_without_fd(message::relayed);
    }
    dmabuf exported = shared_.exports.export_allocation(memory);
    if (exported.is_compressed && (request.flags & message::compressed) == 0) {
        return lend_without_fd(message::relayed);
    }
    // The application may have freed the memory meanwhile, and put something else in its place.
    if (shared_.memory.verify(memory.base).buffer_id != memory.buffer_id) {
        throw error(UCS_ERR_REJECTED, "the key's memory has been freed");
    }
    const bool may_map = (request.flags & message::cpu_map) != 0 && shared_.probed.can_map(gpu);
    const uint8_t flags = exported.is_compressed ? message::compressed
                          : may_map              ? message::cpu_map
                                                 : 0;
    lend(from, request, memory, std::move(exported), flags);
}

void exporter::lend(channel& to, const message& request, const allocation& memory, dmabuf exported,
                    uint8_t flags)
{
    const std::lock_guard lock(mutex_);
    client& holder = clients_.at(to.id);
    if (!is_authorised(request) || holder.leases.contains(request.lease) ||
        !shared_.memory.is_recorded(memory)) {
        throw error(UCS_ERR_REJECTED, "the key's memory is no longer registered");
    }
    grant(to, request, memory, std::move(exported),
          flags | (memory.is_virtual ? message::is_virtual : 0), epoch_);
    const auto lent = lent_.insert(lent_.end(), {&holder, request.lease, memory, epoch_});
    holder.leases.emplace(lent->id, lent);
    by_buffer_id_.emplace(memory.buffer_id, lent);
    shared_.stats.count(counter_id::exports);
    lent_bytes_ += lent->memory.size;
    while (limits_.exceeded_by(lent_.size(), lent_bytes_)) {
        shared_.stats.count(counter_id::export_evictions);
        withdraw_lease(lent_.begin(), message_type::evict);
    }
}

} // namespace ucxze::ipc
