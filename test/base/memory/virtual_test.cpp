// Virtual mappings and memory of root devices, on any driver that has them.
#include "test/support/fixtures/conversation.h"
#include "test/support/fixtures/segment.h"
#include "test/support/support.h"

#include <sys/mman.h>

namespace ucxze::test
{
namespace
{

TEST(mappings, a_remapped_range_never_yields_old_bytes_wherever_it_was_reserved)
{
    if (!segment::is_supported()) {
        GTEST_SKIP() << "needs virtual memory";
    }
    on_two_ranks([](peer_channel& channel, int rank) {
        conversation talk(channel, rank);
        constexpr uintptr_t beyond_the_cpus_half = 0xffff900000000000;
        for (const uintptr_t hint : {uintptr_t{0}, beyond_the_cpus_half}) {
            const auto range = segment::mapped(3, 0, hint);
            size_t remapped = 0;
            for (const operation how : {operation::tag, operation::put, operation::get}) {
                for (int round = 0; round < 3; ++round) {
                    const app_buffer buffer = range->buffer();
                    TRACE("at " << static_cast<void*>(buffer.data()));
                    EXPECT_EQ(talk.move(how, buffer).by_ipc, buffer.size());
                    range->map(++remapped % 3);
                }
            }
        }
    });
}

TEST(mappings, host_memory_in_the_place_of_a_released_range_gets_its_own_bytes)
{
    if (!segment::is_supported()) {
        GTEST_SKIP() << "needs virtual memory";
    }
    on_two_ranks([](peer_channel& channel, int rank) {
        const ucp_stack ucp(channel);
        const auto exchange = [&](const app_buffer& buffer, local_span span, int sender) {
            const uint64_t seed = channel.exchange(buffer.seed());
            EXPECT_OK(ucp.wait(rank == sender ? ucp.send(span) : ucp.receive(span)));
            EXPECT_HOLDS(buffer, rank == sender ? buffer.seed() : seed);
        };
        for (const int round : {0, 1, 2, 3}) {
            const int sender = round % 2;
            std::optional on_device = segment::mapped(2)->buffer();
            exchange(*on_device, *on_device, sender);
            void* const start = on_device->base();
            const size_t length = on_device->size() + 1 + 2 * app_buffer::guard;
            // The other rank keeps a buffer on its device.
            if (rank == 1) {
                on_device->fill();
                exchange(*on_device, *on_device, sender);
                continue;
            }
            on_device.reset();
            void* const mapped = mmap(start, length, PROT_READ | PROT_WRITE,
                                      MAP_PRIVATE | MAP_ANONYMOUS, -1, 0); // there, if it can be
            const app_buffer on_host(pageable, {mapped, [length](void* at) { munmap(at, length); }},
                                     length, 1);
            local_span span(on_host);
            const auto memh = round < 2 ? ucp.map(on_host) : nullptr;
            span.memh = memh.get();
            span.stated_type = round < 2 ? UCS_MEMORY_TYPE_UNKNOWN : UCS_MEMORY_TYPE_HOST;
            exchange(on_host, span, sender);
        }
    });
}

TEST(mappings, a_range_remapped_under_a_live_handle_gives_new_bytes_or_an_error)
{
    if (!segment::is_supported()) {
        GTEST_SKIP() << "needs virtual memory";
    }
    on_two_ranks([](peer_channel& channel, int rank) {
        const ucp_stack ucp(channel);
        for (const rma_op direction : both_directions) {
            const auto range = segment::mapped(3);
            app_buffer buffer = range->buffer();
            const auto memh = ucp.map(buffer);
            const ucp_window window(ucp, channel, rank, buffer);
            ASSERT_OK(window.transfer(direction, buffer));
            range->map(1);
            buffer.fill();
            const uint64_t others = channel.exchange(buffer.seed());
            EXPECT_EQ(window.transfer(direction, buffer),
                      rank == 0 ? UCS_ERR_INVALID_ADDR : UCS_OK);
            take_messages("remapped since it was packed");
            take_messages("has been freed");

            // A message packs a new key.
            buffer.fill(buffer.seed());
            local_span span(buffer);
            span.memh = memh.get();
            const bool sends = (rank == 0) == (direction == rma_op::put);
            EXPECT_OK(ucp.wait(sends ? ucp.send(span) : ucp.receive(span)));
            EXPECT_HOLDS(buffer, sends ? buffer.seed() : others);
        }
    });
}

TEST(mappings, memory_of_a_root_device_arrives_whole_and_belongs_to_its_own_card)
{
    if (dlsym(RTLD_DEFAULT, "zeDeviceGetRootDevice") == nullptr) {
        GTEST_SKIP() << "needs a loader with zeDeviceGetRootDevice";
    }
    for (const std::string hierarchy : {"COMBINED", "COMPOSITE"}) {
        TRACE(hierarchy);
        const variable_list machine{"ZE_FLAT_DEVICE_HIERARCHY=" + hierarchy, "ZESIM_PROFILE=pvc",
                                    "ZESIM_SPLIT_TILES=y"};
        in_fresh_process(machine, [] {
            if (root_of(other_device()) == nullptr) {
                GTEST_SKIP() << "needs a card with two tiles";
            }
            on_two_ranks([](peer_channel& channel, int rank) {
                conversation talk(channel, rank);
                for (const operation how : all_operations) {
                    const app_buffer buffer = on_both_tiles(other_device(), 2 * mib);
                    EXPECT_EQ(talk.move(how, buffer).by_copy, 2 * buffer.size());
                    const memory_domain domain(transport_id::ze_copy);
                    const app_buffer on_first_tile({ze_device, other_device() - 1}, 1);
                    EXPECT_EQ(domain.query(buffer.data(), 1).sys_dev,
                              domain.query(on_first_tile.data(), 1).sys_dev);
                }
                const size_t notes = take_messages("spans tiles").size();
                EXPECT_GT(notes + channel.exchange(notes), 0U);
            });
        });
    }
}

} // namespace
} // namespace ucxze::test
