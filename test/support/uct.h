// UCT objects of one of the plugin's transports, owned and with bounded waits.
#pragma once

#include "src/ucx/release/abi.h"
#include "test/support/buffer.h"

#include <uct/api/uct.h>

#include <optional>

namespace ucxze::test
{

enum class transport_id { ze_copy, ze_ipc };
enum class rma_op { put, get };

const char* name_of(transport_id transport);
std::ostream& operator<<(std::ostream& stream, transport_id transport);
std::ostream& operator<<(std::ostream& stream, rma_op direction);

template <class Handle>
using owned = std::unique_ptr<std::remove_pointer_t<Handle>, std::function<void(Handle)>>;

/// Null if UCX has no component of that name.
uct_component_h find_component(const std::string& name);

/// An unpacked key.
class remote_key
{
public:
    remote_key(uct_component_h component, const byte_vector& packed);
    ~remote_key();
    remote_key(const remote_key&) = delete;
    remote_key& operator=(const remote_key&) = delete;

    ucs_status_t status() const { return status_; }
    uct_rkey_t get() const; ///< throws if unpacking failed

private:
    uct_component_h component_;
    uct_rkey_bundle_t bundle_{};
    ucs_status_t status_;
};

class memory_domain
{
public:
    explicit memory_domain(transport_id transport);

    uct_component_h component() const { return component_; }
    uct_md_h md() const { return md_.get(); }
    uct_md_attr_t attributes() const;
    std::vector<uct_tl_resource_desc_t> resources() const;

    /// Type, device, base and length, and whatever `more_fields` asks for; throws on failure.
    uct_md_mem_attr_t query(const void* address, size_t size, uint64_t more_fields = 0) const;
    /// As UCP would conclude: host memory unless the domain says otherwise.
    ucs_memory_type_t detect(const void* address, size_t size) const;

    owned<uct_mem_h> register_memory(const app_buffer& buffer) const;
    byte_vector pack(uct_mem_h memh) const;
    remote_key unpack(const byte_vector& packed) const { return {component_, packed}; }

private:
    uct_component_h component_;
    owned<uct_md_h> md_;
};

/// Counts its callbacks. Must stay in place while an operation refers to it.
struct counted_completion : uct_completion_t {
    explicit counted_completion(int operations = 1);
    counted_completion(const counted_completion&) = delete;
    counted_completion& operator=(const counted_completion&) = delete;

    /// Takes a post's result, and completes here what UCT will not complete later.
    void posted(ucs_status_t result);
    bool done() const { return calls > 0; }

    int calls = 0;
    std::function<void()> on_done;
};

struct local_span {
    local_span(void* start, size_t length) : data(start), size(length) {}
    local_span(const app_buffer& buffer) : local_span(buffer.data(), buffer.size()) {}

    void* data;
    size_t size;
    uct_mem_h memh = UCT_MEM_HANDLE_NULL;
    // For UCP only.
    ucs_memory_type_t stated_type = UCS_MEMORY_TYPE_UNKNOWN;
    bool is_iov = false; ///< `data` has `size` pieces
};

struct remote_start {
    remote_start(uint64_t at, uct_rkey_t with = UCT_INVALID_RKEY) : address(at), key(with) {}
    remote_start(const app_buffer& buffer) : remote_start(buffer.address()) {}

    uint64_t address;
    uct_rkey_t key;
};

/// A device buffer of this process that a transport can put to and get from.
struct own_target {
    own_target(const memory_domain& domain, transport_id transport, app_buffer memory);

    remote_start at(size_t offset = 0) const;

    app_buffer buffer;
    owned<uct_mem_h> memh;
    std::optional<remote_key> key;
};

struct iface_address {
    byte_vector device;
    byte_vector iface;
};

/// A domain, a worker and an interface, with an endpoint that starts connected to itself.
class uct_stack : public memory_domain
{
public:
    explicit uct_stack(transport_id transport = transport_id::ze_copy);

    uct_iface_h iface() const { return iface_.get(); }
    uct_ep_h ep() const { return ep_.get(); }
    uct_iface_attr_t iface_attributes() const;
    iface_address address() const;
    owned<uct_ep_h> new_endpoint(const iface_address& address) const;
    void connect(const iface_address& address) { ep_ = new_endpoint(address); }
    void close_interface();

    unsigned progress() const { return uct_worker_progress(worker_.get()); }
    /// Long enough for the simulator to finish whatever is not held.
    void progress_a_while() const;
    ucs_status_t wait(const counted_completion& completion) const;

    /// Starts a zero-copy operation, on ep() unless `on` is given.
    ucs_status_t post(rma_op direction, local_span local, remote_start remote,
                      counted_completion* completion, uct_ep_h on = nullptr) const;
    /// The same, to its end.
    ucs_status_t transfer(rma_op direction, local_span local, remote_start remote) const;
    /// Within this process: a put or a get that copies `source` to `destination`.
    ucs_status_t copy(rma_op direction, const app_buffer& destination,
                      const app_buffer& source) const;
    ucs_status_t flush() const;

private:
    owned<ucs_async_context_t*> async_;
    owned<uct_worker_h> worker_;
    owned<uct_iface_h> iface_;
    owned<uct_ep_h> ep_;
};

#define SKIP_BEFORE_UCX(minor)                                                                     \
    if (!UCXZE_UCX_SINCE(minor)) {                                                                 \
        GTEST_SKIP() << "needs UCX 1." #minor;                                                     \
    }

#define EXPECT_OK(call) EXPECT_STREQ(ucs_status_string(call), ucs_status_string(UCS_OK))
#define ASSERT_OK(call) ASSERT_STREQ(ucs_status_string(call), ucs_status_string(UCS_OK))

} // namespace ucxze::test
