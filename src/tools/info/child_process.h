// The processes that move data for --check. They load the plugin through UCX as an application
// does, and one that crashes or hangs does not take the report with it.
#pragma once

#include "base/memory/place.h"
#include "base/util/counters.h"
#include "base/util/file_descriptor.h"
#include "tools/info/report.h"

#include <sys/types.h>

namespace ucxze::info
{

// Where a child finds its socket.
constexpr int parent_fd = 3;

// All that another child needs to put to a buffer or get from it.
struct buffer_offer {
    uint64_t address;
    std::array<std::byte, 256> key;
    std::array<std::byte, 64> device_address;
    std::array<std::byte, 64> iface_address;
};

// A child holds one buffer of each: the local and the remote side of a put or get.
enum class side : uint8_t { near, far };

struct order {
    enum class verb : uint8_t {
        hold,    // allocates a buffer and fills it from `seed`
        connect, // to `remote`
        move,    // one put or get
        inspect, // whether the buffer has the bytes of `seed` between its own guards
        refill,  // with its first bytes
        measure, // repeats the move, `window` at a time
        release, // the connection
        try_ucp, // whether UCP knows the near buffer for device memory
    } what;
    side which = side::near;
    transport carrier = transport::copy;
    memory_kind kind = memory_kind::device;
    bool is_registered = false;
    bool is_get = false;
    device_uuid gpu{};
    size_t bytes = 0;
    uint64_t seed = 0;
    unsigned window = 1;
    buffer_offer remote{};
};

struct answer {
    enum class kind : uint8_t { done, failed, logged_warning, logged_error } what = kind::done;
    ucs_status_t status = UCS_OK;
    std::array<char, 2048> text{}; // a failure, a log message, or the route of a move
    buffer_offer offer{};
    device_uuid first_gpu{};
    double seconds = 0; // for one operation
};

// The main function of a child. It sees only the devices of `mask`, unless that is empty.
int serve_orders(const std::string& mask);

// A child crashed or hung, and is gone.
struct child_lost : std::runtime_error {
    using std::runtime_error::runtime_error;
};

class child_process
{
public:
    // What it logs goes into `findings`, under the value that `where` has at the time.
    child_process(const std::string& mask, double timeout, report& findings,
                  const std::string& where);
    child_process(const child_process&) = delete;
    child_process& operator=(const child_process&) = delete;

    // Throws `error` if the order failed.
    answer ask(const order& given);
    // Lets it close UCX and end.
    void dismiss();

    device_uuid first_gpu{};

private:
    struct process {
        ~process();
        int wait();
        pid_t id = 0;
    };

    std::optional<answer> receive(double timeout);
    answer expect_answer(double timeout);
    [[noreturn]] void throw_ended(int status) const;

    const double timeout_;
    report& findings_;
    const std::string& where_;
    file_descriptor socket_;
    process process_;
};

} // namespace ucxze::info
