// One of the plugin's transports, opened through UCT.
#pragma once

#include "tools/info/child_process.h"

#include <uct/api/uct.h>

#include <memory>

#define UCX_CHECK(function, ...) ::ucxze::info::check_ucx(function(__VA_ARGS__), #function)

namespace ucxze::info
{

void check_ucx(ucs_status_t status, const char* call);

// Releases something of UCX's when the last copy goes.
using guard = std::shared_ptr<void>;

class uct_port
{
public:
    explicit uct_port(transport which);

    // The buffer stays registered for as long as the result lasts.
    guard offer(void* address, size_t bytes, buffer_offer& made) const;
    void connect(const buffer_offer& remote);
    void disconnect();

    // `count` times at once, to the connected buffer or from it.
    void move(bool is_get, void* local, size_t bytes, unsigned count) const;
    // The same once. Returns the routes whose counters in UCX's VFS it moved, when the probes and
    // pins that it started have ended.
    std::string trace_move(bool is_get, void* local, size_t bytes) const;

private:
    uint64_t operations_on(route_kind kind) const;

    const transport which_;
    uct_component_h component_;
    std::shared_ptr<uct_md> md_;
    std::shared_ptr<ucs_async_context_t> async_;
    std::shared_ptr<uct_worker> worker_;
    std::shared_ptr<uct_iface> iface_;
    std::shared_ptr<uct_ep> ep_;
    uct_rkey_bundle_t key_{};
    guard unpacked_;
    uint64_t remote_address_ = 0;
};

} // namespace ucxze::info
