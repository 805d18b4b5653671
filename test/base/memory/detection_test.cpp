// Knowing what a pointer is, however it was allocated.
#include "test/support/support.h"

#include <ucs/memory/memtype_cache.h>

#include <algorithm>
#include <set>

namespace ucxze::test
{
namespace
{

/// A wrong answer shows as a fault in UCP's memcpy, and soonest in a small message.
void expect_ucp_to_handle(const ucp_stack& ucp, app_buffer& buffer)
{
    for (const size_t size : {size_t{8}, buffer.size()}) {
        const app_buffer host(pageable, size);
        ASSERT_OK(ucp.wait_all({ucp.receive(host), ucp.send({buffer.data(), size})}));
        EXPECT_HOLDS(host, buffer);
    }
    const app_buffer reply(pageable, buffer.size());
    ASSERT_OK(ucp.wait_all({ucp.receive(buffer), ucp.send(reply)}));
    EXPECT_HOLDS(buffer, reply);
    if (buffer.place().kind == ze_device) {
        EXPECT_EQ(type_seen_by(ucp, buffer), UCS_MEMORY_TYPE_ZE_DEVICE);
    }
}

TEST(detection, every_kind_on_every_device_from_any_address_within)
{
    const memory_domain domain(transport_id::ze_copy);
    for (const memory_kind kind : {ze_host, ze_device, ze_managed}) {
        for (int device = 0; device < device_count(); ++device) {
            for (const size_t size : {size_t{100}, 3 * mib}) {
                const app_buffer buffer({kind, device}, size);
                TRACE(buffer.place() << ", " << size << " bytes");
                const uct_md_mem_attr_t found = domain.query(buffer.data() + size - 1, 1);
                EXPECT_EQ(found.mem_type, memory_type(kind));
                EXPECT_EQ(found.base_address, buffer.base());
                EXPECT_GE(found.alloc_length, size + 2 * app_buffer::guard);
            }
        }
        const app_buffer buffer(kind, 100);
        if (buffer.place().on_gpu()) {
            EXPECT_EQ(domain.detect(buffer.data(), buffer.size()), memory_type(kind));
        }
    }
}

TEST(detection, ordinary_memory_is_host_memory)
{
    const memory_domain domain(transport_id::ze_copy);
    static char image[64];
    char stack[64] = {};
    const allocation heap = allocate(pageable, 64);
    const allocation mapping = allocate(pageable, 64 * mib);
    for (const void* address :
         {static_cast<void*>(image), static_cast<void*>(stack), heap.get(), mapping.get()}) {
        EXPECT_EQ(domain.detect(address, 64), UCS_MEMORY_TYPE_HOST);
    }
}

TEST(detection, memory_allocated_before_ucx_started)
{
    in_fresh_process({}, [] {
        app_buffer early({ze_device, other_device()}, 100 * kib);
        expect_ucp_to_handle(ucp_stack(), early);
    });
}

TEST(detection, memory_allocated_through_dlsym)
{
    const ucp_stack ucp;
    const owned<void*> loader(dlopen("libze_loader.so.1", RTLD_LAZY | RTLD_NOLOAD), dlclose);
    ASSERT_NE(loader, nullptr);
    const auto alloc =
        reinterpret_cast<decltype(&zeMemAllocDevice)>(dlsym(loader.get(), "zeMemAllocDevice"));
    const auto release = reinterpret_cast<decltype(&zeMemFree)>(dlsym(loader.get(), "zeMemFree"));
    const gpu_device& device = devices()[0];
    const ze_device_mem_alloc_desc_t desc{ZE_STRUCTURE_TYPE_DEVICE_MEM_ALLOC_DESC, nullptr, 0, 0};
    void* memory = nullptr;
    CHECKED(alloc(device.context, &desc, 3 * mib, 64, device.handle, &memory));
    app_buffer buffer(ze_device, {memory, std::bind_front(release, device.context)}, 3 * mib);
    expect_ucp_to_handle(ucp, buffer);
}

TEST(detection, a_forced_global_cache_finds_a_later_allocation)
{
    in_fresh_process({"UCX_MEMTYPE_CACHE=y"}, [] {
        const ucp_stack ucp;
        app_buffer later(ze_device, 100 * kib);
        ucs_memory_info_t found{};
        ASSERT_OK(ucs_memtype_cache_lookup(later.data(), later.size(), &found));
        // "Unknown" sends UCP to the plugin, where a miss would mean host memory.
        EXPECT_TRUE(found.type == UCS_MEMORY_TYPE_ZE_DEVICE ||
                    found.type == UCS_MEMORY_TYPE_UNKNOWN);
        expect_ucp_to_handle(ucp, later);
    });
}

void reuse_addresses()
{
    const ucp_stack ucp;
    const memory_domain domain(transport_id::ze_copy);
    const std::array<memory_place, 4> places{
        ze_device, {ze_device, other_device()}, ze_managed, ze_host};
    std::set<const void*> addresses;
    size_t rounds = 0;
    for (const memory_place place : places) {
        for (const size_t size : {3 * mib, 3 * mib, 5 * mib, 2 * mib + 1, 9 * kib, 8 * kib}) {
            TRACE(place << ", " << size << " bytes");
            app_buffer buffer(place, size);
            expect_ucp_to_handle(ucp, buffer);
            const uct_md_mem_attr_t found = domain.query(buffer.data(), size);
            size_t length = 0;
            CHECKED(zeMemGetAddressRange(devices()[place.device].context, buffer.data(), nullptr,
                                         &length));
            EXPECT_EQ(found.mem_type, memory_type(place.kind));
            EXPECT_EQ(found.base_address, buffer.base());
            EXPECT_EQ(found.alloc_length, length);
            addresses.insert(buffer.base());
            ++rounds;
        }
    }
    if (simulator() != nullptr) {
        EXPECT_LT(addresses.size(), rounds) << "no address came back";
    }
}

TEST(detection, a_reused_address_never_gets_an_old_answer)
{
    reuse_addresses();
}

TEST(detection, nor_does_it_with_the_global_cache_forced_on)
{
    in_fresh_process({"UCX_MEMTYPE_CACHE=y"}, [] { reuse_addresses(); });
}

TEST(detection, freed_memory_is_forgotten)
{
    const memory_domain domain(transport_id::ze_copy);
    constexpr size_t size = 4 * mib;
    allocation shared = allocate(ze_managed, size);
    void* address = shared.get();
    ASSERT_EQ(domain.detect(address, size), UCS_MEMORY_TYPE_ZE_MANAGED);
    shared.reset();
    ze_memory_allocation_properties_t properties{};
    properties.stype = ZE_STRUCTURE_TYPE_MEMORY_ALLOCATION_PROPERTIES;
    CHECKED(zeMemGetAllocProperties(devices()[0].context, address, &properties, nullptr));
    if (properties.type != ZE_MEMORY_TYPE_UNKNOWN) {
        GTEST_SKIP() << "the driver keeps freed memory for reuse";
    }
    EXPECT_EQ(domain.detect(address, size), UCS_MEMORY_TYPE_HOST);
}

// From 0xff00000000000000, where Max 1550 cards start, a search of UCX's page table can wrap past
// 2^64 and never end.
TEST(detection, a_buffer_at_the_first_address_of_a_device_is_sent_and_freed)
{
    SKIP_UNLESS_SIMULATED();
    in_fresh_process({"ZESIM_PROFILE=pvc"}, [] {
        on_two_ranks([](peer_channel& channel, int rank) {
            const ucp_stack ucp(channel);
            for (int round = 0; round < 3; ++round) {
                constexpr size_t size = 3 * mib;
                const allocation memory = allocate(ze_device, size);
                ASSERT_EQ(reinterpret_cast<uintptr_t>(memory.get()), 0xff00000000000000);
                byte_vector bytes = pattern(round + 10 * rank, size);
                write_device(0, memory.get(), bytes.data(), size);
                const local_span whole(memory.get(), size);
                ASSERT_OK(ucp.wait(rank == 0 ? ucp.send(whole) : ucp.receive(whole)));
                read_device(0, bytes.data(), memory.get(), size);
                EXPECT_EQ(difference(bytes, pattern(round, size)), "");
            }
        });
    });
}

// Under AddressSanitizer, UCP registers a buffer anew for each message.
TEST_TAGS(detection_queries, a_message_costs_a_few_whatever_its_size, "unsanitized");
TEST(detection_queries, a_message_costs_a_few_whatever_its_size)
{
    on_two_ranks([](peer_channel& channel, int rank) {
        const ucp_stack ucp(channel);
        for (const size_t size : {size_t{8}, 6 * kib, 100 * kib, 4 * mib}) {
            const app_buffer buffer(ze_device, size);
            // UCP asks again when it registers, and once after any munmap in the process, so the
            // quietest of a few rounds counts.
            size_t queries = SIZE_MAX;
            loader_spy spy;
            for (int round = 0; round < 10; ++round) {
                CHECKED(ucp.wait(rank == 0 ? ucp.send(buffer) : ucp.receive(buffer)));
                channel.barrier();
                const sightings seen = spy.take();
                queries = std::min(queries, std::max(seen.property_queries, seen.range_queries));
            }
            TRACE("rank " << rank << ", " << size << " bytes");
            // To detect it, to pack its key or copy it, and for each half of a relay's window.
            EXPECT_GE(queries, 2U);
            EXPECT_LE(queries, 4U);
            const uint64_t other_seed = channel.exchange(buffer.seed());
            EXPECT_HOLDS(buffer, rank == 0 ? buffer.seed() : other_seed);
        }
    });
}

TEST(detection_queries, none_for_a_buffer_with_its_handle)
{
    const uct_stack uct;
    const app_buffer source(ze_device, mib);
    const app_buffer destination(pageable, mib);
    const auto memh = uct.register_memory(source);
    local_span local(source);
    local.memh = memh.get();
    loader_spy spy;
    ASSERT_OK(uct.transfer(rma_op::put, local, destination));
    EXPECT_EQ(std::ranges::count(spy.take().queried, source.data()), 0);
    EXPECT_HOLDS(destination, source);
}

} // namespace
} // namespace ucxze::test
