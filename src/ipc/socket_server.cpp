#include "ipc/socket_server.h"

#include "base/util/service_threads.h"

#include <sys/eventfd.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cstring>

namespace ucxze::ipc
{
namespace
{

// Then the other sockets have their turn.
constexpr int most_in_a_row = 32;

constexpr uint64_t stop_id = UINT64_MAX;
constexpr std::chrono::milliseconds accept_pause(100);

// A message with room for one fd. The kernel closes any more that a peer attaches.
struct envelope {
    envelope(void* data, size_t size) : content{data, size}
    {
        header.msg_iov = &content;
        header.msg_iovlen = 1;
        header.msg_control = control;
        header.msg_controllen = CMSG_LEN(sizeof(int));
    }

    iovec content;
    alignas(cmsghdr) char control[CMSG_SPACE(sizeof(int))]{};
    msghdr header{};
};

file_descriptor new_socket()
{
    return {socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0), "socket"};
}

void set_events(int epoll_fd, int operation, int fd, uint32_t events, uint64_t id)
{
    epoll_event event{.events = events, .data = {.u64 = id}};
    if (epoll_ctl(epoll_fd, operation, fd, &event) != 0 && operation == EPOLL_CTL_ADD) {
        throw_errno("epoll_ctl");
    }
}

} // namespace

channel::channel(uint64_t id, file_descriptor socket, fd_budget::share share, int epoll_fd)
    : id(id), epoll_fd_(epoll_fd), socket_(std::move(socket)), share_(std::move(share))
{
    set_events(epoll_fd_, EPOLL_CTL_ADD, socket_.get(), EPOLLIN, id);
}

void channel::send(const message& content, file_descriptor attached)
{
    // A paused peer is owed at most a message for each lease; one that asks without reading is cut
    // off.
    constexpr size_t most_queued = 1 << 18;
    constexpr size_t most_answers = 64;
    const std::lock_guard lock(mutex_);
    if (!socket_ || process_life::is_forked_child()) {
        return;
    }
    if (content.is_answer()
            ? queued_answers_ >= most_answers
            : outbox_.size() >= most_queued && content.type != message_type::release) {
        shutdown(socket_.get(), SHUT_RDWR);
        return;
    }
    queued_answers_ += content.is_answer() ? 1 : 0;
    outbox_.emplace_back(content, std::move(attached));
    if (!awaits_room_) {
        send_queued();
    }
}

void channel::send_queued()
{
    for (; !outbox_.empty(); outbox_.pop_front()) {
        auto& [content, attached] = outbox_.front();
        envelope out(&content, sizeof(content));
        cmsghdr& rights = *CMSG_FIRSTHDR(&out.header);
        rights = {
            .cmsg_len = CMSG_LEN(sizeof(int)), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
        const int fd = attached.get();
        std::memcpy(CMSG_DATA(&rights), &fd, sizeof(fd));
        out.header.msg_controllen = attached ? sizeof(out.control) : 0;
        if (sendmsg(socket_.get(), &out.header, MSG_NOSIGNAL) < 0) {
            if (errno == EAGAIN) {
                break;
            }
            shutdown(socket_.get(), SHUT_RDWR);
        }
        queued_answers_ -= content.is_answer() ? 1 : 0;
    }
    if (std::exchange(awaits_room_, !outbox_.empty()) != awaits_room_) {
        set_events(epoll_fd_, EPOLL_CTL_MOD, socket_.get(),
                   awaits_room_ ? EPOLLIN | EPOLLOUT : EPOLLIN, id);
    }
}

channel::outcome channel::receive(message& content, file_descriptor& attached)
{
    const std::lock_guard lock(mutex_);
    if (!socket_) {
        return outcome::nothing;
    }
    if (awaits_room_) {
        send_queued();
    }
    std::byte bytes[sizeof(message) + 1];
    envelope in(bytes, sizeof(bytes));
    const ssize_t size = recvmsg(socket_.get(), &in.header, MSG_CMSG_CLOEXEC);
    if (size < 0) {
        return errno == EAGAIN || errno == EINTR ? outcome::nothing : outcome::ended;
    }
    if (const cmsghdr* rights = CMSG_FIRSTHDR(&in.header);
        rights != nullptr && rights->cmsg_type == SCM_RIGHTS &&
        rights->cmsg_len == CMSG_LEN(sizeof(int))) {
        int fd = -1;
        std::memcpy(&fd, CMSG_DATA(rights), sizeof(fd));
        attached = file_descriptor(fd, "recvmsg");
    }
    const std::optional<message> parsed = message::parse({bytes, static_cast<size_t>(size)});
    content = parsed.value_or(message{});
    return parsed ? outcome::received : outcome::ended;
}

void channel::hang_up()
{
    const std::lock_guard lock(mutex_);
    if (socket_) {
        shutdown(socket_.get(), SHUT_RDWR);
    }
}

void channel::close()
{
    const std::lock_guard lock(mutex_);
    if (socket_) {
        set_events(epoll_fd_, EPOLL_CTL_DEL, socket_.get(), 0, id);
    }
    const file_descriptor closed = std::move(socket_);
    share_.reset();
    outbox_.clear();
}

socket_server::socket_server(const char* thread_name, owner& served, fd_budget& fds)
    : thread_name_(thread_name), owner_(served), fds_(fds)
{
}

// Needs the lock.
void socket_server::start()
{
    if (!thread_.joinable()) {
        epoll_ = file_descriptor(epoll_create1(EPOLL_CLOEXEC), "epoll_create1");
        stop_signal_ = file_descriptor(eventfd(0, EFD_CLOEXEC), "eventfd");
        set_events(epoll_.get(), EPOLL_CTL_ADD, stop_signal_.get(), EPOLLIN, stop_id);
        thread_ = start_thread(thread_name_, [this] { run(); });
    }
}

void socket_server::stop()
{
    if (thread_.joinable()) {
        eventfd_write(stop_signal_.get(), 1);
        thread_.join();
    }
    for (const auto& [id, open] : channels_) {
        open->close();
    }
    listeners_.clear();
}

void socket_server::run()
{
    std::array<epoll_event, 32> events{};
    std::span<const epoll_event> ready;
    const std::function<void()> serve_ready = [&] { dispatch(ready); };
    do {
        const int count = epoll_wait(epoll_.get(), events.data(), events.size(),
                                     was_out_of_fds_ ? static_cast<int>(accept_pause.count()) : -1);
        ready = std::span(events).first(std::max(count, 0));
    } while (
        std::ranges::none_of(ready, [](epoll_event each) { return each.data.u64 == stop_id; }) &&
        process_life::run_in_background(serve_ready));
}

// Edge-triggered, so that a connection which finds us out of fds does not keep the thread busy.
// Modifying the watch makes a new edge.
void socket_server::watch_listener(int operation, int listener, uint64_t id) const
{
    set_events(epoll_.get(), operation, listener, EPOLLIN | EPOLLET, id);
}

void socket_server::listen(const socket_address& address)
{
    file_descriptor listener = new_socket();
    if (bind(listener.get(), address.get(), address.length) != 0 ||
        ::listen(listener.get(), SOMAXCONN) != 0) {
        throw_errno(format("listening on the Unix socket %s", address.address.sun_path));
    }
    const std::lock_guard lock(mutex_);
    start();
    watch_listener(EPOLL_CTL_ADD, listener.get(), next_id_);
    listeners_.emplace(next_id_++, std::move(listener));
}

file_descriptor socket_server::connect(const socket_address& address)
{
    file_descriptor connected = new_socket();
    if (::connect(connected.get(), address.get(), address.length) == 0) {
        return connected;
    }
    if (errno != ECONNREFUSED && errno != ENOENT) {
        throw_errno("connecting to the peer's socket");
    }
    return {};
}

std::shared_ptr<channel> socket_server::add(file_descriptor socket)
{
    ucred peer{};
    socklen_t size = sizeof(peer);
    if (getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0 ||
        peer.uid != geteuid()) {
        throw error(UCS_ERR_UNREACHABLE,
                    "the peer belongs to another user; run both as the same user");
    }
    const std::lock_guard lock(mutex_);
    start();
    auto added =
        std::make_shared<channel>(next_id_++, std::move(socket), fds_.take(), epoll_.get());
    channels_.emplace(added->id, added);
    return added;
}

void socket_server::drop(channel& dropped)
{
    std::unique_lock lock(mutex_);
    const auto kept = channels_.extract(dropped.id);
    lock.unlock();
    if (kept) {
        dropped.close();
        owner_.on_ended(dropped);
    }
}

void socket_server::dispatch(std::span<const epoll_event> events)
{
    if (was_out_of_fds_ && steady::now() >= accept_again_at_) {
        was_out_of_fds_ = false;
        const std::lock_guard lock(mutex_);
        for (const auto& [id, waiting] : listeners_) {
            watch_listener(EPOLL_CTL_MOD, waiting.get(), id);
        }
    }
    for (const epoll_event& event : events) {
        const uint64_t id = event.data.u64;
        std::unique_lock lock(mutex_);
        if (const auto found = channels_.find(id); found != channels_.end()) {
            const std::shared_ptr<channel> ready = found->second;
            lock.unlock();
            serve(*ready);
        } else if (const auto listener = listeners_.find(id); listener != listeners_.end()) {
            lock.unlock();
            accept_some(id, listener->second.get());
        }
    }
}

void socket_server::accept_some(uint64_t id, int listener)
{
    for (int accepted = 0; accepted < most_in_a_row; ++accepted) {
        const int fd = accept4(listener, nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC);
        if (fd < 0) {
            if (errno != EAGAIN) {
                was_out_of_fds_ = true;
                accept_again_at_ = steady::now() + accept_pause;
            }
            return;
        }
        // Heard at once, or a crowd behind it could push it out unheard.
        if (const auto link = owner_.on_accepted(file_descriptor(fd, "accept4"))) {
            serve(*link);
        }
    }
    watch_listener(EPOLL_CTL_MOD, listener, id);
}

void socket_server::serve(channel& ready)
{
    for (int served = 0; served < most_in_a_row; ++served) {
        message content;
        file_descriptor attached;
        switch (ready.receive(content, attached)) {
        case channel::outcome::received:
            owner_.on_message(ready, content, std::move(attached));
            break;
        case channel::outcome::ended:
            drop(ready);
            return;
        case channel::outcome::nothing:
            return;
        }
    }
}

} // namespace ucxze::ipc
