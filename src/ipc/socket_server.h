// Unix sockets served on a thread of their own, which starts with the first. Nothing here ever
// waits for a peer.
#pragma once

#include "base/util/clock.h"
#include "base/util/fd_budget.h"
#include "ipc/wire.h"

#include <sys/epoll.h>

#include <deque>
#include <map>
#include <mutex>
#include <thread>

namespace ucxze::ipc
{

class channel
{
public:
    channel(uint64_t id, file_descriptor socket, fd_budget::share share, int epoll_fd);

    // From any thread. A message to a closed channel is dropped; its end reports that.
    void send(const message& content, file_descriptor attached = {});
    // The server then reports the channel's end.
    void hang_up();

    const uint64_t id;

private:
    friend class socket_server;
    enum class outcome { received, nothing, ended };

    outcome receive(message& content, file_descriptor& attached);
    void send_queued();
    void close();

    const int epoll_fd_;
    std::mutex mutex_;
    file_descriptor socket_;
    fd_budget::share share_;
    std::deque<std::pair<message, file_descriptor>> outbox_;
    size_t queued_answers_ = 0;
    bool awaits_room_ = false;
};

class socket_server
{
public:
    // Called on the server's thread, with none of its locks held.
    class owner
    {
    public:
        // Null if it is not wanted.
        virtual std::shared_ptr<channel> on_accepted(file_descriptor /*socket*/) { return nullptr; }
        virtual void on_message(channel& from, const message& content,
                                file_descriptor attached) = 0;
        virtual void on_ended(channel& ended) = 0;

    protected:
        ~owner() = default;
    };

    socket_server(const char* thread_name, owner& served, fd_budget& fds);
    socket_server(const socket_server&) = delete;
    socket_server& operator=(const socket_server&) = delete;
    ~socket_server() { stop(); }

    // Waits for a call under way, and closes all sockets. No lock of the owner's may be held.
    void stop();

    // From any thread, as are the next two.
    void listen(const socket_address& address);
    // Empty if nobody listens there.
    static file_descriptor connect(const socket_address& address);
    // Throws if the other end is another user's, or the budget is spent.
    std::shared_ptr<channel> add(file_descriptor socket);
    // Ends a channel at once. Only for the server's thread.
    void drop(channel& dropped);

private:
    void watch_listener(int operation, int listener, uint64_t id) const;
    void start();
    void run();
    void dispatch(std::span<const epoll_event> events);
    void accept_some(uint64_t id, int listener);
    void serve(channel& ready);

    const char* const thread_name_;
    owner& owner_;
    fd_budget& fds_;
    file_descriptor epoll_;
    std::mutex mutex_;
    uint64_t next_id_ = 0;
    std::map<uint64_t, file_descriptor> listeners_;
    std::map<uint64_t, std::shared_ptr<channel>> channels_;
    bool was_out_of_fds_ = false; // only for the server's thread
    steady::time_point accept_again_at_;
    file_descriptor stop_signal_;
    std::thread thread_;
};

} // namespace ucxze::ipc
