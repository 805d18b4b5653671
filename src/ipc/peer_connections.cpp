#include "ipc/peer_connections.h"

#include "base/util/log.h"

#include <cinttypes>

namespace ucxze::ipc
{

peer_error peer_error::gone()
{
    return {UCS_ERR_CONNECTION_RESET,
            "the peer has ended, or its socket is out of reach (across network namespaces, set "
            "UCX_ZE_IPC_SOCKET_DIR to a shared folder)"};
}

peer_error peer_error::silent()
{
    return {UCS_ERR_ENDPOINT_TIMEOUT,
            "the peer does not answer; it is paused, or short of CPU time; new keys take ze_ipc "
            "when it runs again"};
}

peer_error peer_error::stale_key(const char* cause)
{
    return {UCS_ERR_INVALID_ADDR,
            format("%s; keep memory registered until peers are done with it", cause)};
}

peer_connections::peer_connections(const ipc_resources& shared, std::string socket_dir,
                                   std::mutex& mutex, import_cache& cache)
    : shared_(shared), socket_dir_(std::move(socket_dir)), mutex_(mutex), cache_(cache),
      sockets_("ze_import", *this, shared.fds)
{
}

void peer_connections::stop()
{
    {
        const std::lock_guard lock(mutex_);
        is_stopped_ = true;
    }
    answered_.notify_all();
    sockets_.stop();
}

peer_connections::peer& peer_connections::connect(uint64_t process_id)
{
    if (is_stopped_) {
        throw peer_error(UCS_ERR_CANCELED, "ze_ipc is closing");
    }
    if (const auto known = peers_.find(process_id); known != peers_.end()) {
        return known->second;
    }
    std::shared_ptr<channel> link;
    connection_state connection;
    try {
        file_descriptor socket = socket_server::connect({process_id, ""});
        if (!socket && !socket_dir_.empty()) {
            socket = socket_server::connect({process_id, socket_dir_});
        }
        if (!socket) {
            throw peer_error::gone();
        }
        file_descriptor page = shared_page<connection_page>::make_file();
        connection = std::make_shared<shared_page<connection_page>>(page);
        link = sockets_.add(std::move(socket));
        link->send({.type = message_type::hello}, std::move(page));
    } catch (const error& failure) {
        throw peer_error(failure.status(), failure.what());
    }
    ucs_debug("ze_ipc: connected to the peer %016" PRIx64, process_id);
    peer& added = peers_[process_id];
    added.process_id = process_id;
    added.link = link;
    added.connection = connection;
    by_channel_[link->id] = &added;
    return added;
}

std::shared_ptr<peer_path> peer_connections::path_for(const import_job& job)
{
    std::shared_ptr<peer_path>& known =
        connect(job.key.process_id).paths[{job.key.device, job.where.owner}];
    if (!known) {
        known = std::make_shared<peer_path>();
    }
    return known;
}

peer_connections::answer peer_connections::ask(std::unique_lock<std::mutex>& lock,
                                               const import_job& job, message question,
                                               file_descriptor attached)
{
    peer& from = connect(job.key.process_id);
    // So a paused peer costs one wait, not one for each message.
    if (from.overdue > 0 && !job.waits_for_paused_peer) {
        throw peer_error::silent();
    }
    const auto asked = std::make_shared<request>();
    asked->where = job.where;
    asked->type = question.type;
    question.lease = next_lease_++;
    question.secret = job.key.secret;
    if (question.type == message_type::fetch) {
        asked->offered = question.flags =
            (shared_.config.cpu_map != UCS_NO ? message::cpu_map : 0) |
            (job.takes_compressed ? message::compressed : 0) |
            (from.process_id == shared_.process_id ? message::same_process : 0);
    }
    from.requests.emplace(question.lease, asked);
    from.link->send(question, std::move(attached));

    answered_.wait_for(lock, job.timeout, [&] { return asked->is_answered || is_stopped_; });
    if (!asked->is_answered) {
        asked->is_given_up = true;
        ++from.overdue; // `from` lasts for as long as a request is unanswered
        throw peer_error::silent();
    }
    if (asked->failure) {
        std::rethrow_exception(asked->failure);
    }
    return std::move(asked->result);
}

// Importing here, in the order of the messages, means that no revocation can overtake its grant.
void peer_connections::take_answer(peer& from, request& asked, const message& content,
                                   file_descriptor attached)
{
    if (content.type == message_type::refuse && (content.flags & message::bad_key) != 0) {
        throw peer_error::stale_key(content.reason.data());
    }
    if (content.type == message_type::refuse) {
        throw error(UCS_ERR_UNREACHABLE,
                    format("the peer could not export it: %s", content.reason.data()));
    }
    if ((content.type == message_type::checked) !=
        (asked.type == message_type::check || asked.type == message_type::confirm)) {
        throw error(UCS_ERR_UNREACHABLE, "the peer answered another question");
    }
    asked.result.flags = content.flags;
    if (content.type != message_type::grant) {
        return;
    }
    message grant = content;
    grant.flags = (asked.offered & message::same_process) != 0
                      ? message::same_process
                      : content.flags & (asked.offered | message::relayed);
    grant.flags |= content.flags & message::is_virtual;
    asked.result.granted = std::make_shared<lease>(shared_, from.link, from.connection, grant,
                                                   std::move(attached), asked.where);
    if (asked.type == message_type::fetch && !asked.is_given_up) {
        cache_.insert(from.process_id, asked.result.granted);
    }
}

void peer_connections::on_answer(peer& from, const message& content, file_descriptor attached)
{
    const auto found = from.requests.extract(content.lease);
    if (!found) {
        from.link->hang_up();
        return;
    }
    request& asked = *found.mapped();
    from.overdue -= asked.is_given_up ? 1 : 0;
    try {
        take_answer(from, asked, content, std::move(attached));
    } catch (const driver_error& failure) {
        asked.failure = std::make_exception_ptr(error(
            UCS_ERR_UNREACHABLE, format("%s; ucx_ze_info --check tests the card", failure.what())));
    } catch (...) {
        asked.failure = std::current_exception();
    }
    asked.is_answered = true;
    answered_.notify_all();
}

void peer_connections::on_message(channel& from, const message& content, file_descriptor attached)
{
    // Imports must not outrun frees, or memory that the peer has freed would fill its device.
    if (content.type == message_type::grant && shared_.releases.pending() > 0) {
        shared_.releases.submit([] {}).wait();
    }
    const std::lock_guard lock(mutex_);
    peer& sender = *by_channel_.at(from.id);
    if (content.is_answer()) {
        on_answer(sender, content, std::move(attached));
    } else {
        cache_.withdraw(sender.process_id, content.lease, content.type == message_type::revoke);
    }
}

void peer_connections::on_ended(channel& ended)
{
    const std::lock_guard lock(mutex_);
    const peer& gone = *by_channel_.extract(ended.id).mapped();
    const uint64_t process_id = gone.process_id;
    ucs_debug("ze_ipc: the connection to the peer %016" PRIx64 " has ended", process_id);
    for (const auto& [id, asked] : gone.requests) {
        asked->failure = std::make_exception_ptr(peer_error::gone());
        asked->is_answered = true;
    }
    for (const auto& [cards, path] : gone.paths) {
        if (path && path->relay) {
            path->relay->on_exporter_ended();
        }
    }
    cache_.remove_all(process_id);
    peers_.erase(process_id);
    answered_.notify_all();
}

} // namespace ucxze::ipc
