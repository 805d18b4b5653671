// Two processes with a UCP endpoint to each other. A socket stands in for whatever carries a
// real program's addresses and keys.
#pragma once

#include "gpu.h"

#include <poll.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <ucp/api/ucp.h>
#include <unistd.h>

#include <string>

#define UCP(call) require((call) == UCS_OK, #call " failed")

class ucp_pair
{
public:
    /// Forks, so make it before anything uses Level Zero. With UCP_FEATURE_WAKEUP, each wait
    /// sleeps on the worker's event fd.
    explicit ucp_pair(uint64_t features)
    {
        int ends[2];
        require(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends) == 0, "socketpair failed");
        child_ = fork();
        require(child_ >= 0, "fork failed");
        socket_ = ends[rank()];
        close(ends[1 - rank()]);

        ucp_params_t wanted{};
        wanted.field_mask = UCP_PARAM_FIELD_FEATURES;
        wanted.features = features;
        UCP(ucp_init(&wanted, nullptr, &context));
        const ucp_worker_params_t defaults{};
        UCP(ucp_worker_create(context, &defaults, &worker));
        if ((features & UCP_FEATURE_WAKEUP) != 0) {
            UCP(ucp_worker_get_efd(worker, &event_fd_));
        }

        ucp_address_t* address = nullptr;
        size_t size = 0;
        UCP(ucp_worker_get_address(worker, &address, &size));
        const std::string theirs = exchange({reinterpret_cast<const char*>(address), size});
        ucp_worker_release_address(worker, address);
        ucp_ep_params_t peer{};
        peer.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS;
        peer.address = reinterpret_cast<const ucp_address_t*>(theirs.data());
        UCP(ucp_ep_create(worker, &peer, &ep));
    }
    ucp_pair(const ucp_pair&) = delete;
    ucp_pair& operator=(const ucp_pair&) = delete;

    ~ucp_pair()
    {
        const ucp_request_param_t defaults{};
        wait(ucp_ep_close_nbx(ep, &defaults));
        barrier();
        ucp_worker_destroy(worker);
        ucp_cleanup(context);
        int status = 0;
        require(child_ == 0 || (waitpid(child_, &status, 0) > 0 && status == 0), "rank 1 failed");
    }

    int rank() const { return child_ == 0 ? 1 : 0; }

    /// Gives the other process `ours`, which is not empty, and returns what it gave.
    std::string exchange(const std::string& ours)
    {
        send(socket_, ours.data(), ours.size(), MSG_NOSIGNAL);
        std::string theirs(1 << 16, '\0');
        ssize_t size = 0;
        while ((size = recv(socket_, theirs.data(), theirs.size(), MSG_DONTWAIT)) < 0 &&
               errno == EAGAIN) {
            progress(POLLIN);
        }
        require(size > 0, "the other process has gone");
        return theirs.substr(0, size);
    }

    void barrier() { exchange("."); }

    void wait(ucs_status_ptr_t request)
    {
        ucs_status_t status = UCS_PTR_STATUS(request);
        if (UCS_PTR_IS_PTR(request)) {
            while ((status = ucp_request_check_status(request)) == UCS_INPROGRESS) {
                progress();
            }
            ucp_request_free(request);
        }
        require(status == UCS_OK, ucs_status_string(status));
    }

    void progress(short socket_events = 0)
    {
        // Sleep only when progress found nothing to do and arming found nothing new.
        if (ucp_worker_progress(worker) == 0) {
            const bool may_sleep = event_fd_ >= 0 && ucp_worker_arm(worker) == UCS_OK;
            pollfd sources[] = {{event_fd_, POLLIN, 0}, {socket_, socket_events, 0}};
            poll(sources, 2, may_sleep ? -1 : 0);
            sleeps += may_sleep ? 1 : 0;
            require(socket_events != 0 || sources[1].revents == 0, "the other process has gone");
        }
    }

    ucp_context_h context = nullptr;
    ucp_worker_h worker = nullptr;
    ucp_ep_h ep = nullptr;
    unsigned sleeps = 0;

private:
    pid_t child_ = -1;
    int socket_ = -1;
    int event_fd_ = -1;
};
