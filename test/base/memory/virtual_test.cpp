// Virtual mappings and memory of root devices, on any driver that has them.
#include "test/support/fixtures/conversation.h"
#include "test/support/fixtures/segment.h"
#include "test/support/support.h"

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
