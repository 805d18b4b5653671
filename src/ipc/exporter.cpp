#include "ipc/exporter.h"

#include "base/hash.h"
#include "base/trial.h"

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

void log_fallback(counters& stats, const error& failure)
{
    stats.fall_back(
        event::fallback_ipc,
        format("ze_ipc: peers reach a buffer of ours by a slower route: %s", failure.what()));
}

} // namespace

exporter::exporter(runtime& host, uint64_t process_id, const md_settings& config)
    : host_(host), process_id_(process_id), limits_(config.exports), socket_dir_(config.socket_dir)
{
    host_.memory.add_listener(*this);
}

exporter::~exporter()
{
    host_.memory.remove_listener(*this);
    sockets_.reset();
    if (is_listening_ && !socket_dir_.empty()) {
        unlink(socket_address(process_id_, socket_dir_).address.sun_path);
    }
}

void exporter::admit(ipc_registration& registered, const std::vector<uint64_t>& stamps)
{
    const std::lock_guard lock(mutex_);
    if (!sockets_) {
        sockets_.emplace(static_cast<switchboard::owner&>(*this), host_.fds);
    }
    if (!is_listening_) {
        sockets_->listen({process_id_, ""});
        is_listening_ = true;
        if (!socket_dir_.empty()) {
            sockets_->listen({process_id_, socket_dir_});
        }
    }
    if (!registered.has_secret) {
        registered.secret = {random_word(), random_word()};
        by_token_[registered.secret[0]] = {
            registered.secret[1], registered.start, registered.length, {}};
        registered.has_secret = true;
    }
    by_token_.at(registered.secret[0]).stamps.insert(stamps.begin(), stamps.end());
}

void exporter::describe_range(packed_key& key, size_t length, std::vector<uint64_t>* stamps)
{
    const device* owner = nullptr;
    key.digest = 0;
    for (uintptr_t next = key.start; next - key.start < length;) {
        const allocation part = host_.memory.recall_or_verify(next);
        if (!part.shareable || (owner != nullptr && part.where.owner != owner)) {
            throw error(UCS_ERR_UNSUPPORTED, not_shareable);
        }
        owner = part.where.owner;
        key.device = owner->uuid;
        key.digest = mix(key.digest, part.stamp);
        next = part.end();
        if (stamps != nullptr) {
            stamps->push_back(part.stamp);
        }
    }
}

packed_key exporter::pack(ipc_registration& registered, uintptr_t start, size_t length)
{
    packed_key key{.epoch = epoch_, .process_id = process_id_, .start = start};
    // Where UCP has to be told that host or shared memory is device memory, it asks for a key to
    // it.
    if (registered.memory.where.kind == memory_kind::pinned ||
        registered.memory.where.kind == memory_kind::shared) {
        return key.sealed();
    }
    try {
        describe_range(key, length, nullptr);
        if (registered.admitted_digest != key.digest) {
            std::vector<uint64_t> stamps;
            describe_range(key, length, &stamps);
            admit(registered, stamps);
            registered.admitted_digest = key.digest;
        }
        key.secret = registered.secret;
        key.length = length;
    } catch (const error& failure) {
        log_fallback(host_.stats, failure);
    }
    return key.sealed();
}

void exporter::withdraw(const ipc_registration& registered, bool invalidate)
{
    if (!registered.has_secret || process_life::is_forked_child()) {
        return;
    }
    std::unique_lock lock(mutex_);
    by_token_.erase(registered.secret[0]);
    if (!invalidate || !process_life::driver_usable()) {
        return;
    }
    // Keys packed before now no longer pass on the strength of a lease granted after now.
    ++epoch_;
    const auto is_affected = [&registered](const lease& lent) {
        return lent.memory.base < registered.start + registered.length &&
               registered.start < lent.memory.end();
    };
    for (lease_list* list : {&leaving_, &lent_}) {
        for (auto next = list->begin(); next != list->end();) {
            if (const auto lent = next++; is_affected(*lent)) {
                recall(lent, message_type::revoke);
            }
        }
    }
    const auto all_gone = [&] {
        return std::ranges::none_of(
            leaving_, [&](const lease& lent) { return lent.is_revoked && is_affected(lent); });
    };
    if (!released_.wait_for(lock, from_seconds(host_.config.timeout), all_gone)) {
        ucs_warn("ze_ipc: invalidating a key waits for a peer that is paused, or whose copy hangs");
        released_.wait(lock, all_gone);
    }
}

void exporter::recall(lease_list::iterator lent, message_type how)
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
    const auto [first, last] = by_stamp_.equal_range(lent->memory.stamp);
    by_stamp_.erase(
        std::find_if(first, last, [lent](const auto& entry) { return entry.second == lent; }));
    lent_bytes_ -= lent->is_leaving ? 0 : lent->memory.size;
    (lent->is_leaving ? leaving_ : lent_).erase(lent);
    released_.notify_all();
}

void exporter::on_free(const allocation& freed)
{
    const std::lock_guard lock(mutex_);
    const auto [first, last] = by_stamp_.equal_range(freed.stamp);
    std::for_each(first, last,
                  [this](const auto& entry) { recall(entry.second, message_type::revoke); });
}

std::shared_ptr<channel> exporter::on_accepted(file_descriptor socket)
{
    // Clients that connect and stall give way to newer ones.
    const size_t most_strangers = std::clamp<size_t>(host_.config.max_fds / 4, 1, 256);
    std::unique_lock lock(mutex_);
    if (!strangers_.empty() && (strangers_.size() >= most_strangers || host_.fds.is_spent())) {
        const std::shared_ptr<channel> oldest = clients_.at(*strangers_.begin()).link;
        lock.unlock();
        sockets_->drop(*oldest);
        lock.lock();
    }
    try {
        std::shared_ptr<channel> link = sockets_->add(std::move(socket));
        clients_[link->id].link = link;
        strangers_.insert(link->id);
        return link;
    } catch (const error& failure) {
        log_fallback(host_.stats, failure);
        return nullptr;
    }
}

void exporter::on_ended(channel& ended)
{
    const std::lock_guard lock(mutex_);
    for (const auto& [id, lent] : clients_.at(ended.id).leases) {
        forget(lent);
    }
    clients_.erase(ended.id);
    strangers_.erase(ended.id);
}

void exporter::on_message(channel& from, const message& content, file_descriptor /*attached*/)
{
    if (content.type == message_type::release) {
        const std::lock_guard lock(mutex_);
        if (const auto lent = clients_.at(from.id).leases.extract(content.lease)) {
            forget(lent.mapped());
        }
    } else if (content.type == message_type::fetch || content.type == message_type::probe) {
        try {
            serve(from, content);
        } catch (const error& failure) {
            message refusal = answer(message_type::refuse, content.lease);
            refusal.flags = failure.status() == UCS_ERR_REJECTED ? message::bad_key : 0;
            const bool is_drivers = dynamic_cast<const driver_error*>(&failure) != nullptr;
            refusal.set_reason(format("%s%s", failure.what(),
                                      is_drivers ? "; ucx_ze_info --check tests the card" : "")
                                   .c_str());
            from.send(refusal);
        }
    } else {
        sockets_->drop(from);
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
    return is_authorised(request) && by_token_.at(request.secret[0]).stamps.contains(memory.stamp);
}

void exporter::serve(channel& from, const message& request)
{
    {
        const std::lock_guard lock(mutex_);
        if (!is_authorised(request)) {
            throw error(UCS_ERR_REJECTED, "the key's memory is no longer registered");
        }
        strangers_.erase(from.id);
    }
    host_.memory.check_recent();
    lease made{.holder = nullptr,
               .id = request.lease,
               .memory = host_.memory.verify(request.address),
               .probe_buffer = {}};
    if (!is_admitted(request, made.memory)) {
        throw error(UCS_ERR_REJECTED, "the key's memory has been freed");
    }
    const device& gpu = *made.memory.where.owner;
    if (request.type == message_type::probe) {
        trial test(host_);
        const trial::buffer known = test.allocate(gpu);
        test.write_pattern(gpu, known.address(), request.stamp);
        made.memory = known.memory;
        made.probe_buffer = known.keep;
    }
    const bool needs_fd = (request.flags & message::same_process) == 0;
    dmabuf exported =
        needs_fd ? host_.buffers.export_allocation(made.memory) : dmabuf{{}, made.memory.size};
    // The application may have freed the memory meanwhile, and put something else in its place.
    if (host_.memory.verify(made.memory.base).stamp != made.memory.stamp) {
        throw error(UCS_ERR_REJECTED, "the key's memory has been freed");
    }
    const bool may_map =
        needs_fd && (request.flags & message::cpu_map) != 0 && host_.probed.can_map(gpu);
    lend(from, request, std::move(made), std::move(exported), may_map ? message::cpu_map : 0);
}

void exporter::lend(channel& to, const message& request, lease made, dmabuf exported, uint8_t flags)
{
    const std::lock_guard lock(mutex_);
    made.holder = &clients_.at(to.id);
    if (!is_authorised(request) || made.holder->leases.contains(made.id) ||
        !host_.memory.watch(made.memory)) {
        throw error(UCS_ERR_REJECTED, "the key's memory is no longer registered");
    }
    to.send({.type = message_type::grant,
             .flags = flags,
             .epoch = epoch_,
             .lease = made.id,
             .address = made.memory.base,
             .size = made.memory.size,
             .stamp = made.memory.stamp,
             .object = exported.object,
             .object_size = exported.size,
             .offset = exported.offset},
            std::move(exported.fd));

    const bool is_probe = made.probe_buffer != nullptr;
    made.is_leaving = is_probe; // its importer keeps it for no longer than the test
    lease_list& list = is_probe ? leaving_ : lent_;
    const auto lent = list.insert(list.end(), std::move(made));
    lent->holder->leases.emplace(lent->id, lent);
    by_stamp_.emplace(lent->memory.stamp, lent);
    if (is_probe) {
        return;
    }
    host_.stats.count(event::exports);
    lent_bytes_ += lent->memory.size;
    while (limits_.exceeded_by(lent_.size(), lent_bytes_)) {
        host_.stats.count(event::export_evictions);
        recall(lent_.begin(), message_type::evict);
    }
}

} // namespace ucxze::ipc
