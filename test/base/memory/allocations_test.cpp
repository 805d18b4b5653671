// Memory that is not one plain allocation: virtual ranges, two tiles, and frees that nobody sees.
#include "test/support/fixtures/segment.h"
#include "test/support/fixtures/two_cards.h"
#include "test/support/fixtures/wire_end.h"

#include <level_zero/ze_ddi.h>
#include <sys/mman.h>

extern "C" {
#include <ucs/datastruct/pgtable.h>
}

namespace ucxze::test
{
namespace
{

using allocations = two_cards;

SUITE_TAGS(allocations, "own_machine");

TEST_F(allocations, a_buffer_over_several_mappings_takes_the_direct_route)
{
    site_pair pair;
    offer remote =
        pair.owner.call([](site& there) { return there.share(segment::mapped(3)->buffer()); });
    EXPECT_EQ(pair.round_trip(first_card, remote), "compute");
    expect_imports(3);
    EXPECT_EQ(pair.round_trip(pageable, remote), "staged");
    EXPECT_EQ(pair.round_trip(second_card, remote), "copy");
    EXPECT_EQ(pair.round_trip(segment::mapped(3)->buffer(), remote), "compute");
    EXPECT_EQ(pair.round_trip(segment::mapped(3, 1)->buffer(1), remote), "copy");
}

TEST_F(allocations, ze_copy_says_that_it_stages_several_mappings_on_another_card)
{
    const uct_stack uct(transport_id::ze_copy);
    const app_buffer far = segment::mapped(3, 1)->buffer(1);
    const app_buffer near(first_card, far.size());
    for (int round = 0; round < 2; ++round) {
        ASSERT_OK(uct.transfer(rma_op::put, near, {far.address(), UCT_INVALID_RKEY}));
        EXPECT_HOLDS(far, near);
    }
    expect_logged_once("not one allocation on one tile", "each virtual mapping");
}

// An export holds the whole physical memory, and nothing says where in it a mapping starts.
TEST_F(allocations, a_mapping_of_part_of_its_physical_memory_is_staged)
{
    on_two_ranks([](peer_channel& channel, int rank) {
        conversation talk(channel, rank);
        const auto range = std::make_shared<segment>(1);
        range->map(0, 0, segment::piece);
        for (const operation how : {operation::put, operation::get}) {
            EXPECT_EQ(talk.move(how, range->buffer()).by_ipc, 0U);
        }
        expect_logged_by_a_rank(channel, "part of its physical memory", "whole");
    });
}

TEST_F(allocations, a_range_with_mappings_on_two_cards_is_never_half_shared)
{
    site here;
    const auto range = segment::mapped(2);
    range->map(1, 1);
    EXPECT_EQ(here.try_unpack(here.share(range->buffer())), UCS_ERR_UNREACHABLE);
    expect_logged_once("on one tile", "ZE_FLAT_DEVICE_HIERARCHY");
}

TEST_F(allocations, one_that_spans_two_tiles_arrives_whole)
{
    on_two_ranks_with(
        {"ZESIM_PROFILE=pvc", "ZE_FLAT_DEVICE_HIERARCHY=COMPOSITE", "ZESIM_SPLIT_TILES=y"},
        [](peer_channel& channel, int rank) {
            conversation talk(channel, rank);
            for (const operation how : all_operations) {
                const app_buffer buffer = on_both_tiles(0, 2 * mib);
                EXPECT_EQ(talk.move(how, buffer).by_copy, 2 * buffer.size());
            }
            expect_logged_by_a_rank(channel, "spans tiles", "ZE_FLAT_DEVICE_HIERARCHY=FLAT");
        });
}

// UCP rounds a registration outwards, here past the end of the allocation.
TEST_F(allocations, one_of_odd_size_is_shared_up_to_its_last_byte)
{
    on_two_ranks([](peer_channel& channel, int rank) {
        const ucp_stack ucp(channel);
        for (const size_t size : {100 * kib + 1, unpooled + 3}) {
            const allocation memory = allocate(first_card, size);
            const uint64_t seed = fresh_seed();
            write_device(0, memory.get(), pattern(seed, size).data(), size);
            ucp_mem_map_params_t params{};
            params.field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH;
            params.address = memory.get();
            params.length = size;
            ucp_mem_h memh = nullptr;
            ASSERT_OK(ucp_mem_map(ucp.context(), &params, &memh));
            channel.send_bytes(ucp.pack(memh));
            auto key = ucp.unpack(channel.receive_bytes());
            const uint64_t address = channel.exchange(reinterpret_cast<uintptr_t>(memory.get()));

            TRACE("rank " << rank << ", " << size << " bytes");
            const app_buffer local(first_card, size);
            const traffic ipc(transport_id::ze_ipc);
            EXPECT_OK(ucp.wait(ucp.post(rma_op::get, local, address, key.get())));
            EXPECT_EQ(ipc.bytes(), size);
            key.reset();
            EXPECT_HOLDS(local, channel.exchange(seed));
            EXPECT_OK(ucp_mem_unmap(ucp.context(), memh));
        }
    });
}

/// Calls the driver's table, past anything that could hook the loader's symbols.
app_buffer from_dispatch_table(size_t size)
{
    const owned<void*> driver(dlopen("libze_sim.so", RTLD_LAZY | RTLD_NOLOAD), dlclose);
    ze_mem_dditable_t table{};
    CHECKED(reinterpret_cast<ze_pfnGetMemProcAddrTable_t>(
        dlsym(driver.get(), "zeGetMemProcAddrTable"))(ZE_API_VERSION_1_4, &table));
    const gpu_device& gpu = devices()[0];
    const ze_device_mem_alloc_desc_t desc{ZE_STRUCTURE_TYPE_DEVICE_MEM_ALLOC_DESC, nullptr, 0, 0};
    void* memory = nullptr;
    CHECKED(table.pfnAllocDevice(gpu.context, &desc, size, 64, gpu.handle, &memory));
    return {first_card, {memory, std::bind_front(table.pfnFree, gpu.context)}, size};
}

/// A wrong type shows as a fault in UCP's memcpy, or as a violation in the driver.
void expect_known_to(const ucp_stack& ucp, const app_buffer& buffer)
{
    const app_buffer host(pageable, 8);
    ASSERT_OK(ucp.wait_all({ucp.receive(host), ucp.send({buffer.data(), host.size()})}));
    EXPECT_HOLDS(host, buffer);
    EXPECT_EQ(type_seen_by(ucp, buffer), memory_type(buffer.place().kind));
}

TEST_F(allocations, those_that_no_hook_can_see_are_known_with_ucxs_cache_on_or_off)
{
    for (const char* cache : {"UCX_MEMTYPE_CACHE", "UCX_MEMTYPE_CACHE=y", "UCX_MEMTYPE_CACHE=n"}) {
        TRACE(cache);
        in_fresh_process({cache}, [] {
            const app_buffer early = segment::mapped(2)->buffer();
            const ucp_stack ucp;
            expect_known_to(ucp, early);
            expect_known_to(ucp, from_dispatch_table(unpooled));

            std::optional late = segment::mapped(1)->buffer();
            expect_known_to(ucp, *late);
            void* const address = late->base();
            late.reset();
            ASSERT_EQ(mmap(address, 4 * kib, PROT_READ | PROT_WRITE,
                           MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0),
                      address);
            expect_known_to(ucp, {pageable,
                                  allocation(address, [](void* page) { munmap(page, 4 * kib); }),
                                  4 * kib});
        });
    }
}

/// Each registration of ze_ipc's has its own token, so this tells whether UCP made a new one.
ipc::token registration_of(const ucp_stack& ucp, const app_buffer& buffer)
{
    const byte_vector packed = ucp.pack(ucp.map(buffer).get());
    const auto magic = ipc::packed_key{}.magic;
    const auto start = std::search(packed.begin(), packed.end(), magic.begin(), magic.end());
    return read_as<ipc::packed_key>({start, packed.end()}).secret;
}

// Under AddressSanitizer, UCP caches no registration.
TEST_TAGS(allocations, ucp_drops_its_cached_registration_after_a_free_that_no_hook_saw,
          "unsanitized");
TEST_F(allocations, ucp_drops_its_cached_registration_after_a_free_that_no_hook_saw)
{
    const ucp_stack ucp;
    std::optional buffer = from_dispatch_table(unpooled);
    const uint64_t address = buffer->address();
    const ipc::token old = registration_of(ucp, *buffer);
    ASSERT_EQ(registration_of(ucp, *buffer), old) << "UCP caches nothing";
    buffer.reset();
    buffer = from_dispatch_table(unpooled);
    ASSERT_EQ(buffer->address(), address);
    EXPECT_NE(registration_of(ucp, *buffer), old);

    const auto range = segment::mapped(3);
    const ipc::token before = registration_of(ucp, range->buffer());
    ASSERT_EQ(registration_of(ucp, range->buffer()), before) << "UCP caches nothing";
    range->map(1);
    EXPECT_NE(registration_of(ucp, range->buffer()), before);
}

/// What UCX's page table finds in the 4 KiB from `first`, given 64-byte regions at `starts`.
/// Its registration cache makes such searches.
std::vector<uintptr_t> regions_found(const std::vector<uintptr_t>& starts, uintptr_t first)
{
    ucs_pgtable_t table;
    CHECKED(ucs_pgtable_init(
        &table, [](const ucs_pgtable_t*) { return new ucs_pgt_dir_t; },
        [](const ucs_pgtable_t*, ucs_pgt_dir_t* directory) { delete directory; }));
    std::deque<ucs_pgt_region_t> regions;
    for (const uintptr_t start : starts) {
        CHECKED(
            ucs_pgtable_insert(&table, &regions.emplace_back(ucs_pgt_region_t{start, start + 64})));
    }
    std::vector<uintptr_t> found;
    // At its own address, as libucs calls it when linked with -Bsymbolic-functions.
    const owned<void*> libucs(dlopen("libucs.so.0", RTLD_LAZY | RTLD_NOLOAD), dlclose);
    reinterpret_cast<decltype(ucs_pgtable_search_range)*>(
        dlsym(libucs.get(), "ucs_pgtable_search_range"))(
        &table, first, first + 4 * kib - 1,
        [](const ucs_pgtable_t*, ucs_pgt_region_t* region, void* all) {
            static_cast<decltype(found)*>(all)->push_back(region->start);
        },
        &found);
    for (ucs_pgt_region_t& region : regions) {
        CHECKED(ucs_pgtable_remove(&table, &region));
    }
    ucs_pgtable_cleanup(&table);
    return found;
}

TEST_F(allocations, searches_of_ucxs_page_table_end_at_a_cards_first_address)
{
    for (const char* hooks : {"UCX_MEM_MMAP_HOOK_MODE=reloc", "UCX_MEM_MMAP_HOOK_MODE=none"}) {
        in_fresh_process({"ZESIM_PROFILE=pvc", hooks}, [] {
            constexpr uintptr_t first = 0xff00000000000000;
            const app_buffer buffer(first_card, unpooled);
            ASSERT_EQ(reinterpret_cast<uintptr_t>(buffer.base()), first);
            memory_domain(transport_id::ze_copy).query(buffer.data(), 1);
            using addresses = std::vector<uintptr_t>;
            for (const addresses& elsewhere : {addresses{},
                                               {0x1000},
                                               {first + mib},
                                               {first + mib, 0xfff8000000000000},
                                               {0x1000, first + mib}}) {
                EXPECT_EQ(regions_found(elsewhere, first), addresses{});
                addresses all = elsewhere;
                all.insert(all.end(), {first, first + kib});
                EXPECT_EQ(regions_found(all, first), (addresses{first, first + kib}));
            }
        });
    }
}

} // namespace
} // namespace ucxze::test
