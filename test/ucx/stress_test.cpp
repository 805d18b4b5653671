// Two ranks of several threads mix all of UCP's operations, kinds of memory, frees and remaps.
#include "test/support/fixtures/rig.h"
#include "test/support/fixtures/segment.h"

#include <random>

namespace ucxze::test
{
namespace
{

enum class action { tag, synchronous_tag, iov, active_message, stream, put, get, count };

constexpr int thread_count = 3;
constexpr ucp_tag_t control_tags = 100;

/// One thread, and its twin on the other rank. Both draw the same numbers.
class stress_thread
{
public:
    stress_thread(const ucp_stack& ucp, int rank, int index, uint64_t seed)
        : ucp_(ucp), rank_(rank), index_(index), random_(seed * thread_count + index)
    {
        ucp_am_handler_param_t handler{};
        handler.field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_FLAGS |
                             UCP_AM_HANDLER_PARAM_FIELD_CB | UCP_AM_HANDLER_PARAM_FIELD_ARG;
        handler.id = active_message_id();
        handler.flags = UCP_AM_FLAG_WHOLE_MSG | UCP_AM_FLAG_PERSISTENT_DATA;
        handler.arg = &arrived_;
        handler.cb = [](void* slot, const void*, size_t, void* data, size_t,
                        const ucp_am_recv_param_t*) {
            *static_cast<std::atomic<void*>*>(slot) = data;
            return UCS_INPROGRESS;
        };
        CHECKED(ucp_worker_set_am_recv_handler(ucp.worker(), &handler));
    }

    void step()
    {
        auto how = action(draw(size_t(action::count)));
        how = how == action::stream && index_ != 0 ? action::tag : how; // an endpoint has one
        const bool starts = int(draw(2)) == rank_;
        const size_t size = 1 + draw(size_t{4} << draw(20));
        app_buffer buffer = some_buffer(size);
        TRACE("action " << int(how) << " of " << size << " bytes, here " << buffer.place()
                        << (starts ? ", started here" : ""));
        const uint64_t seed = random_();
        const bool is_source = starts == (how != action::get);
        buffer.fill(is_source ? seed : ~seed);

        local_span span(buffer);
        const size_t naming = draw_own(4);
        const auto memh = naming == 0 && how != action::iov ? ucp_.map(buffer) : nullptr;
        span.memh = memh.get();
        if (naming == 1 && buffer.place().kind != ze_managed) {
            span.stated_type = memory_type(buffer.place().kind);
        }
        ASSERT_OK(run(how, starts, buffer, span));
        ASSERT_HOLDS(buffer, seed);
    }

private:
    struct slot {
        memory_place place;
        allocation memory;
        std::shared_ptr<segment> range;
        size_t size = 0;
    };

    unsigned active_message_id() const { return 10 + index_; }
    size_t draw(size_t bound) { return random_() % bound; }
    /// Differs between the ranks.
    size_t draw_own(size_t bound) { return std::array{draw(bound), draw(bound)}[rank_]; }

    /// A part of an allocation that is kept, freed and made anew, or mapped anew.
    app_buffer some_buffer(size_t size)
    {
        slot& chosen = slots_[draw_own(slots_.size())];
        const size_t change = draw_own(3);
        const size_t kind = draw_own(all_kinds.size() + 2);
        const int device = int(draw_own(device_count()));
        const size_t misalignment = draw_own(64);
        const size_t needed = size + misalignment + 2 * app_buffer::guard;
        const size_t piece = draw_own(3);
        if (change == 0 && chosen.range) {
            chosen.range->map(piece, chosen.place.device);
        } else if (change == 1 || chosen.size < needed) {
            chosen = {};
            chosen.place = {kind < all_kinds.size() ? all_kinds[kind] : ze_device, device};
            chosen.size = needed;
            if (kind == all_kinds.size() && segment::is_supported()) {
                chosen.range = segment::mapped(3, device);
                chosen.memory = {chosen.range, chosen.range->buffer(device).base()};
                chosen.size = 2 * segment::piece;
            } else {
                chosen.memory = allocate(chosen.place, needed);
            }
        }
        return {chosen.place, chosen.memory, needed, misalignment};
    }

    ucs_status_t run(action how, bool starts, const app_buffer& buffer, local_span span)
    {
        const ucp_tag_t tag = index_;
        ucp_request_param_t params = parameters(span);
        const size_t cut = draw_own(span.size + 1);
        ucp_dt_iov_t pieces[] = {{buffer.data(), cut}, {buffer.data() + cut, span.size - cut}};
        size_t received = 0;
        switch (how) {
        case action::iov:
            span = {pieces + (cut == 0 ? 1 : 0), cut % span.size == 0 ? 1U : 2U};
            span.is_iov = true;
            [[fallthrough]];
        case action::tag:
            return ucp_.wait(starts ? ucp_.send(span, tag) : ucp_.receive(span, tag));
        case action::synchronous_tag:
            return ucp_.wait(
                starts ? ucp_tag_send_sync_nbx(ucp_.ep(), span.data, span.size, tag, &params)
                       : ucp_.receive(span, tag));
        case action::active_message:
            if (starts) {
                const ucp_request_param_t active = active_parameters(span);
                const ucs_status_t status = ucp_.wait(ucp_am_send_nbx(
                    ucp_.ep(), active_message_id(), nullptr, 0, span.data, span.size, &active));
                return receive_control(), status;
            }
            ucp_.progress_until("an active message", [this] { return arrived_ != nullptr; });
            return then_tell(ucp_.wait(ucp_am_recv_data_nbx(
                ucp_.worker(), arrived_.exchange(nullptr), span.data, span.size, &params)));
        case action::stream:
            params.op_attr_mask |= starts ? 0 : UCP_OP_ATTR_FIELD_FLAGS;
            params.flags = UCP_STREAM_RECV_FLAG_WAITALL;
            return ucp_.wait(
                starts ? ucp_stream_send_nbx(ucp_.ep(), span.data, span.size, &params)
                       : ucp_stream_recv_nbx(ucp_.ep(), span.data, span.size, &received, &params));
        default:
            return starts ? access(how == action::put ? rma_op::put : rma_op::get, span)
                          : expose(buffer);
        }
    }

    ucs_status_t expose(const app_buffer& buffer)
    {
        const auto memh = ucp_.map(buffer);
        byte_vector offer = ucp_.pack(memh.get());
        const uint64_t address = buffer.address();
        offer.insert(offer.begin(), sizeof address, 0);
        std::memcpy(offer.data(), &address, sizeof address);
        CHECKED(ucp_.wait(ucp_.send({offer.data(), offer.size()}, control_tags + index_)));
        return receive_control(), UCS_OK;
    }

    ucs_status_t access(rma_op direction, local_span span)
    {
        const byte_vector offer = receive_control();
        uint64_t address = 0;
        std::memcpy(&address, offer.data(), sizeof address);
        const auto key = ucp_.unpack({offer.begin() + sizeof address, offer.end()});
        const ucs_status_t status = ucp_.wait(ucp_.post(direction, span, address, key.get()));
        return then_tell(status == UCS_OK ? ucp_.flush() : status);
    }

    byte_vector receive_control()
    {
        byte_vector bytes(kib);
        CHECKED(ucp_.wait(ucp_.receive({bytes.data(), bytes.size()}, control_tags + index_)));
        return bytes;
    }

    ucs_status_t then_tell(ucs_status_t status)
    {
        CHECKED(ucp_.wait(ucp_.send({nullptr, 0}, control_tags + index_)));
        return status;
    }

    const ucp_stack& ucp_;
    const int rank_;
    const int index_;
    std::mt19937_64 random_;
    std::array<slot, 3> slots_;
    std::atomic<void*> arrived_{nullptr};
};

void stress_with(const char* transports)
{
    const scoped_variables setting({transports});
    on_two_ranks([](peer_channel& channel, int rank) {
        devices();
        const ucp_stack ucp(channel, {.features = ucp_options{}.features | UCP_FEATURE_STREAM,
                                      .thread_mode = UCS_THREAD_MODE_MULTI});
        const uint64_t seed = number_from("TEST_FIRST_SEED", 1);
        std::deque<stress_thread> threads;
        while (threads.size() < thread_count) {
            threads.emplace_back(ucp, rank, threads.size(), seed);
        }
        channel.barrier();
        in_threads(thread_count, [&](int index) {
            for (uint64_t step = 0; step < number_from("TEST_STEPS", 100); ++step) {
                TRACE("seed " << seed << ", thread " << index << ", step " << step);
                ASSERT_NO_FATAL_FAILURE(threads[index].step());
            }
        });
        take_messages("is staged through the host"); // several virtual mappings on another card
        take_messages("short of CPU time");
    });
}

SUITE_TAGS(stress, "threads ordering");

TEST(stress, within_a_node)
{
    stress_with("UCX_TLS=all");
}

TEST(stress, over_tcp)
{
    stress_with("UCX_TLS=tcp");
}

} // namespace
} // namespace ucxze::test
