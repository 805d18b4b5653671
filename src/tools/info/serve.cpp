// Inside a child process.
#include "base/memory/allocate.h"
#include "base/util/hash.h"
#include "tools/info/uct_port.h"
#include "tools/perftest_gpus.h"

#include <sys/prctl.h>
#include <sys/socket.h>
#include <ucp/api/ucp.h>

#include <algorithm>
#include <chrono>
#include <csignal>
#include <cstring>

namespace ucxze::info
{
namespace
{

// Memory as an application has it: in a context that is not the plugin's, and read and written
// without the plugin.
class known_buffer
{
public:
    known_buffer(const order& wanted, const device& gpu)
        : bytes(wanted.bytes), gpu_(gpu), kind_(wanted.kind), seed_(wanted.seed)
    {
        if (kind_ == memory_kind::pageable) {
            pageable_ = image(seed_);
        } else {
            allocated_ = allocate_memory(kind_, gpu, whole_size());
            refill();
        }
    }

    std::byte* data() { return base() + guard_size; }

    void refill() { copy(base(), image(seed_).data()); }

    void expect(uint64_t seed)
    {
        const std::vector<std::byte> expected = image(seed);
        std::vector<std::byte> seen(whole_size());
        copy(seen.data(), base());
        if (std::memcmp(seen.data(), expected.data(), seen.size()) != 0) {
            const bool is_inside =
                std::memcmp(&seen[guard_size], &expected[guard_size], bytes) != 0;
            throw error(UCS_ERR_REJECTED,
                        is_inside ? "wrong data arrived" : "bytes beside the buffer were changed");
        }
    }

    const size_t bytes;

private:
    static constexpr size_t guard_size = 256;

    size_t whole_size() const { return bytes + 2 * guard_size; }
    std::byte* base() { return pageable_.empty() ? allocated_.get() : pageable_.data(); }

    // The guards are the buffer's own. Constant stretches, which compress, alternate with noise.
    std::vector<std::byte> image(uint64_t seed) const
    {
        constexpr size_t stretch = 4096;
        std::vector<std::byte> made(whole_size());
        const auto fill = [&made](uint64_t from_seed, size_t start, size_t end) {
            for (size_t at = start; at < end; at += sizeof(uint64_t)) {
                const uint64_t word = mix(from_seed, at / stretch % 2 == 0 ? at : at / stretch);
                std::memcpy(&made[at], &word, std::min(sizeof(word), end - at));
            }
        };
        fill(seed_, 0, guard_size);
        fill(seed, guard_size, guard_size + bytes);
        fill(seed_, guard_size + bytes, made.size());
        return made;
    }

    void copy(std::byte* to, const std::byte* from) const
    {
        // By an engine, so that shared memory stays on its device.
        if (kind_ == memory_kind::pageable || kind_ == memory_kind::pinned) {
            std::memcpy(to, from, whole_size());
            return;
        }
        const engine_kind engine =
            gpu_.group(engine_kind::copy) ? engine_kind::copy : engine_kind::compute;
        perftest::immediate_list list(gpu_.driver->context.get(), gpu_.handle,
                                      gpu_.group(engine)->ordinal,
                                      ZE_COMMAND_QUEUE_MODE_SYNCHRONOUS);
        ZE_CHECK(zeCommandListAppendMemoryCopy, list.next(), to, from, whole_size(), nullptr, 0,
                 nullptr);
    }

    const device& gpu_;
    const memory_kind kind_;
    const uint64_t seed_;
    std::vector<std::byte> pageable_;
    memory_owner allocated_;
};

void try_ucp(void* device_memory, size_t bytes)
{
    ucp_params_t params{};
    params.field_mask = UCP_PARAM_FIELD_FEATURES;
    params.features = UCP_FEATURE_TAG | UCP_FEATURE_RMA;
    ucp_context_h context = nullptr;
    UCX_CHECK(ucp_init, &params, nullptr, &context);
    const guard open_context(context, ucp_cleanup);
    const ucp_worker_params_t defaults{};
    ucp_worker_h worker = nullptr;
    UCX_CHECK(ucp_worker_create, context, &defaults, &worker); // warns of misspelt variables
    ucp_worker_destroy(worker);

    ucp_mem_map_params_t range{};
    range.field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH;
    range.address = device_memory;
    range.length = bytes;
    ucp_mem_h mapped = nullptr;
    UCX_CHECK(ucp_mem_map, context, &range, &mapped);
    const guard mapping(mapped, [context](ucp_mem_h handle) { ucp_mem_unmap(context, handle); });
    ucp_mem_attr_t attributes{};
    attributes.field_mask = UCP_MEM_ATTR_FIELD_MEM_TYPE;
    UCX_CHECK(ucp_mem_query, mapped, &attributes);
    if (attributes.mem_type != UCS_MEMORY_TYPE_ZE_DEVICE) {
        throw error(UCS_ERR_UNSUPPORTED, "UCP takes device memory for host memory");
    }
}

void set_text(answer& reply, const char* text)
{
    std::snprintf(reply.text.data(), reply.text.size(), "%s", text);
}

void send_answer(const answer& reply)
{
    send(parent_fd, &reply, sizeof(reply), MSG_NOSIGNAL);
}

class servant
{
public:
    device_uuid first_gpu() const { return gpus_.tiles().front()->uuid; }

    void obey(const order& given, answer& reply)
    {
        uct_port& port = given.carrier == transport::copy ? copy_ : ipc_;
        held& side = sides_[static_cast<size_t>(given.which)];
        switch (given.what) {
        case order::verb::hold:
            return hold(given, side, reply.offer);
        case order::verb::connect:
            return port.connect(given.remote);
        case order::verb::move:
            return set_text(
                reply,
                port.trace_move(given.is_get, side.buffer->data(), side.buffer->bytes).c_str());
        case order::verb::inspect:
            return side.buffer->expect(given.seed);
        case order::verb::refill:
            return side.buffer->refill();
        case order::verb::measure:
            reply.seconds = measure(port, given, *side.buffer);
            return;
        case order::verb::release:
            return port.disconnect();
        case order::verb::try_ucp:
            return try_ucp(side.buffer->data(), side.buffer->bytes);
        }
    }

private:
    struct held {
        std::unique_ptr<known_buffer> buffer;
        guard registration;
    };

    void hold(const order& given, held& side, buffer_offer& offer)
    {
        const device* gpu = gpus_.find(given.gpu);
        if (gpu == nullptr) {
            throw error(UCS_ERR_NO_DEVICE, "a second process does not see " + to_text(given.gpu));
        }
        side.registration.reset();
        // Made while the last one lasts, so that not every small buffer is the first of its pool.
        side.buffer = std::make_unique<known_buffer>(given, *gpu);
        const bool needs_key = given.carrier == transport::ipc && given.which == side::far;
        guard registered =
            (needs_key ? ipc_ : copy_).offer(side.buffer->data(), given.bytes, offer);
        if (needs_key || given.is_registered) {
            side.registration = std::move(registered);
        }
    }

    // The best round: whatever else runs on the node can only add time.
    static double measure(const uct_port& port, const order& given, known_buffer& local)
    {
        using clock = std::chrono::steady_clock;
        const clock::time_point end = clock::now() + std::chrono::milliseconds(3);
        std::chrono::duration<double> best = clock::duration::max();
        for (int round = 0; round < 2 || clock::now() < end; ++round) {
            const clock::time_point start = clock::now();
            port.move(given.is_get, local.data(), local.bytes, given.window);
            best = std::min<decltype(best)>(best, clock::now() - start);
        }
        return best.count() / given.window;
    }

    const node gpus_;
    uct_port copy_{transport::copy};
    uct_port ipc_{transport::ipc};
    std::array<held, 2> sides_;
};

template <typename Work>
bool answer_after(Work work)
{
    answer reply;
    try {
        work(reply);
    } catch (const std::exception& failure) {
        const auto* known = dynamic_cast<const error*>(&failure);
        reply.what = answer::kind::failed;
        reply.status = known != nullptr ? known->status() : UCS_ERR_IO_ERROR;
        set_text(reply, failure.what());
    }
    send_answer(reply);
    return reply.what == answer::kind::done;
}

} // namespace

int serve_orders(const std::string& mask)
{
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (!mask.empty()) {
        setenv("ZE_AFFINITY_MASK", mask.c_str(), 1);
    }
    divert_log([](const char* message, bool is_error) {
        answer logged{is_error ? answer::kind::logged_error : answer::kind::logged_warning};
        set_text(logged, message);
        send_answer(logged);
    });
    std::optional<servant> self;
    if (!answer_after([&](answer& reply) { reply.first_gpu = self.emplace().first_gpu(); })) {
        return 1;
    }
    for (order given{}; recv(parent_fd, &given, sizeof(given), 0) == sizeof(given);) {
        answer_after([&](answer& reply) { self->obey(given, reply); });
    }
    return 0;
}

} // namespace ucxze::info
