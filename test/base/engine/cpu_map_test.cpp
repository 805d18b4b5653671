// Small copies by the CPU, through a mapping of device memory.
#include "test/support/fixtures/rig.h"

#include <sys/mman.h>

namespace
{

/// If set, the size of the BAR that sysfs shows for every card.
uint64_t pretended_bar = 0;

FILE* open_file(const char* function, const char* path, const char* mode)
{
    const std::string_view name = path;
    if (pretended_bar == 0 || !name.starts_with("/sys/bus/pci/") || !name.ends_with("/resource")) {
        return reinterpret_cast<decltype(&fopen)>(dlsym(RTLD_NEXT, function))(path, mode);
    }
    constexpr uint64_t start = uint64_t{1} << 44;
    const int fd = memfd_create("resource", MFD_CLOEXEC);
    dprintf(fd, "0xa0000000 0xa0ffffff 0x140204\n0x0 0x0 0x0\n%#lx %#lx 0x14220c\n", start,
            start + pretended_bar - 1);
    lseek(fd, 0, SEEK_SET);
    return fdopen(fd, mode);
}

} // namespace

// A C++ library opens its streams through one of these.
FILE* fopen(const char* path, const char* mode)
{
    return open_file(__func__, path, mode);
}

FILE* fopen64(const char* path, const char* mode)
{
    return open_file(__func__, path, mode);
}

namespace ucxze::test
{
namespace
{

const variable_list mapping_on{"UCX_ZE_CPU_MAP=y"};

/// Copies new bytes, checks them, and says whether the CPU moved them.
bool cpu_copies(rig& uct, transport_id transport, rma_op direction, size_t size,
                memory_kind kind = pageable)
{
    const app_buffer local(kind, size, size % 16);
    const size_t offset = size % 61;
    // The first small copy only asks for the probe.
    EXPECT_OK(uct.transfer(rma_op::get, app_buffer(pageable, 1), uct.remote.at()));
    wait_for_service();
    byte_vector expected = uct.remote.buffer.read();
    const traffic counted(transport);
    EXPECT_OK(uct.transfer(direction, local, uct.remote.at(offset)));
    const auto part = expected.begin() + static_cast<ptrdiff_t>(offset);
    if (direction == rma_op::put) {
        std::ranges::copy(pattern(local.seed(), size), part);
    } else {
        EXPECT_HOLDS(local, byte_vector(part, part + static_cast<ptrdiff_t>(size)));
    }
    EXPECT_HOLDS(uct.remote.buffer, expected) << direction << " of " << size << ", " << kind;
    return counted.ops(route_id::mapped) == 1;
}

void expect_engine_only(transport_id transport)
{
    rig uct(transport, 8 * kib);
    for (const rma_op direction : both_directions) {
        EXPECT_FALSE(cpu_copies(uct, transport, direction, 100));
    }
}

TRANSPORT_SUITE(cpu_map);

SUITE_TAGS(cpu_map, "faults threads");

// The simulator refuses a copy that is given a CPU mapping.
TEST_P(cpu_map, sizes_alternate_across_each_limit_and_no_mapping_reaches_an_engine)
{
    const scoped_variables setting(mapping_on);
    rig uct(GetParam(), 16 * kib);
    for (const memory_kind kind : all_kinds) {
        for (const size_t size : {4097, 4096, 257, 256, 9000, 1, 4095, 15, 255, 33}) {
            for (const rma_op direction : both_directions) {
                const bool reads = direction == rma_op::get || kind == ze_device;
                EXPECT_EQ(cpu_copies(uct, GetParam(), direction, size, kind),
                          kind != ze_managed && size <= (reads ? 256U : 4096U))
                    << direction << " of " << size << ", " << kind;
            }
        }
    }
}

TEST_P(cpu_map, each_direction_has_a_limit_to_set)
{
    const scoped_variables setting(
        {mapping_on[0], "UCX_ZE_CPU_MAP_MAX_WRITE=0", "UCX_ZE_CPU_MAP_MAX_READ=1K"});
    rig uct(GetParam(), 8 * kib);
    EXPECT_FALSE(cpu_copies(uct, GetParam(), rma_op::put, 1));
    EXPECT_TRUE(cpu_copies(uct, GetParam(), rma_op::get, kib));
    EXPECT_FALSE(cpu_copies(uct, GetParam(), rma_op::get, kib + 1));
}

TEST_P(cpu_map, compressed_memory_fails_the_probe_and_stays_on_an_engine)
{
    const scoped_variables setting(mapping_on);
    change_modes([](zesim::modes& modes) { modes.compressed = true; });
    expect_engine_only(GetParam());
    expect_one_message({"stay on an engine", "compressed"});
}

TEST_P(cpu_map, a_failing_mmap_leaves_copies_on_an_engine)
{
    const scoped_variables setting(mapping_on);
    change_modes([](zesim::modes& modes) { modes.refuse_mmap = true; });
    expect_engine_only(GetParam());
    expect_one_message({"stay on an engine", "mmap"});
}

TEST_P(cpu_map, never_overtakes_an_overlapping_or_fenced_copy)
{
    const scoped_variables setting(mapping_on);
    rig uct(GetParam());
    ASSERT_TRUE(cpu_copies(uct, GetParam(), rma_op::put, 8));
    const own_target flag(uct, GetParam(), {ze_device, 64});
    const app_buffer seen(pageable, 64);
    const app_buffer patch(pageable, 64);
    const traffic counted(GetParam());

    held_copies held(1);
    uct.post(rma_op::put, uct.pinned, uct.remote.at(), nullptr);
    EXPECT_OK(uct.post(rma_op::put, seen, flag.at(), nullptr)) << "an unrelated copy goes at once";
    uct.post(rma_op::get, seen, uct.remote.at(), nullptr);
    uct.post(rma_op::put, patch, uct.remote.at(bulk - 64), nullptr);
    uct.progress_a_while();
    held.release();
    EXPECT_OK(uct.flush());
    byte_vector expected = uct.pinned.read();
    EXPECT_HOLDS(seen, uct.pinned);
    std::copy_n(patch.data(), 64, &expected[bulk - 64]);
    EXPECT_HOLDS(uct.remote.buffer, expected);

    simulator()->hold_copies(1);
    uct.post(rma_op::get, uct.device, uct.remote.at(), nullptr);
    uct.post(rma_op::put, patch, uct.remote.at(), nullptr); // over what is still to be read
    CHECKED(uct_ep_fence(uct.ep(), 0));
    uct.post(rma_op::put, patch, flag.at(), nullptr);
    uct.progress_a_while();
    EXPECT_HOLDS(flag.buffer, seen.seed());
    held.release();
    EXPECT_OK(uct.flush());
    EXPECT_HOLDS(uct.device, expected);
    EXPECT_HOLDS(flag.buffer, patch);
    EXPECT_EQ(counted.ops(route_id::mapped), 5U);
}

TEST_P(cpu_map, a_reallocated_address_gets_a_new_mapping)
{
    const scoped_variables setting(mapping_on);
    const uct_stack uct(GetParam());
    const app_buffer local(pageable, 100);
    EXPECT_OK(uct.transfer(rma_op::get, local, own_target(uct, GetParam(), {ze_device, kib}).at()));
    wait_for_service(); // for the probe
    const traffic counted(GetParam());
    for (const size_t size : {2 * mib, 2 * mib, 3 * mib, 4 * kib, 4 * kib, 2 * mib}) {
        const own_target remote(uct, GetParam(), {ze_device, size});
        EXPECT_OK(uct.transfer(rma_op::get, local, remote.at()));
        EXPECT_HOLDS(local, remote.buffer);
    }
    EXPECT_EQ(counted.ops(route_id::mapped), 6U);
}

using cpu_map_choice = simulated;

void expect_cpu_copies_with(uint64_t bar, const char* setting, bool expected)
{
    TRACE("a BAR of " << bar << " bytes, " << setting);
    const scoped_variables variables({setting});
    pretended_bar = bar;
    rig uct(ze_copy, 8 * kib);
    EXPECT_EQ(cpu_copies(uct, ze_copy, rma_op::put, 100), expected);
}

SUITE_TAGS(cpu_map_choice, "faults");

TEST_F(cpu_map_choice, by_default_needs_a_proven_family_and_a_full_bar_and_a_small_bar_forbids_it)
{
    constexpr uint64_t full = uint64_t{128} << 30;
    in_fresh_process(max_machine, [] {
        expect_cpu_copies_with(0, "UCX_ZE_CPU_MAP", false);
        expect_cpu_copies_with(full, "UCX_ZE_CPU_MAP", true);
        expect_cpu_copies_with(full, "UCX_ZE_CPU_MAP=n", false);
        expect_cpu_copies_with(256 * mib, "UCX_ZE_CPU_MAP", false);
        expect_cpu_copies_with(256 * mib, "UCX_ZE_CPU_MAP=y", false);
    });
    in_fresh_process(arc_machine, [] {
        expect_cpu_copies_with(full, "UCX_ZE_CPU_MAP", false);
        expect_cpu_copies_with(full, "UCX_ZE_CPU_MAP=y", true);
    });
}

TEST_F(cpu_map_choice, serves_a_peers_memory_within_the_same_limits)
{
    const scoped_variables setting(mapping_on);
    uct_stack uct(ze_ipc);
    memory_owner owner;
    uct.connect(owner.address());
    for (const size_t size : {4097, 4096, 257, 256, 3}) {
        const offered_buffer remote = owner.offer(ze_device, size, 5);
        const remote_key key = uct.unpack(remote.key);
        app_buffer local(pageable, size, 1);
        const traffic counted(ze_ipc);
        EXPECT_OK(uct.transfer(rma_op::get, local, {remote.address, key.get()}));
        EXPECT_HOLDS(local, remote.seed);
        local.fill();
        EXPECT_OK(uct.transfer(rma_op::put, local, {remote.address, key.get()}));
        EXPECT_EQ(owner.mismatch(remote, local.seed()), "");
        EXPECT_EQ(counted.ops(route_id::mapped), (size <= 256 ? 1U : 0U) + (size <= 4096 ? 1 : 0));
    }
}

using routes_large = simulated;

SUITE_TAGS(routes_large, "faults large");

TEST_F(routes_large, from_one_byte_to_256_mib_bulk_data_takes_ze_ipc_and_an_engine)
{
    const scoped_variables setting(mapping_on);
    on_two_ranks([](peer_channel& channel, int rank) {
        const ucp_stack ucp(channel);
        const app_buffer first(ze_device, 1);
        EXPECT_OK(ucp.wait(rank == 0 ? ucp.send(first) : ucp.receive(first)));
        wait_for_service(); // for the probe
        for (size_t size = 1; size <= 256 * mib; size *= size < 16 * mib ? 4 : 16) {
            TRACE(size << " bytes");
            const app_buffer buffer(ze_device, size);
            const traffic by_copy(ze_copy);
            const traffic by_ipc(ze_ipc);
            const uint64_t other_seed = channel.exchange(buffer.seed());
            EXPECT_OK(ucp.wait(rank == 0 ? ucp.send(buffer) : ucp.receive(buffer)));
            channel.barrier();
            EXPECT_HOLDS(buffer, rank == 0 ? buffer.seed() : other_seed);
            const uint64_t by_cpu =
                by_copy.bytes(route_id::mapped) + by_ipc.bytes(route_id::mapped);
            const uint64_t between = by_ipc.bytes() + channel.exchange(by_ipc.bytes());
            if (size <= 64) {
                EXPECT_EQ(by_cpu + channel.exchange(by_cpu), between == 0 ? 2 * size : size);
            } else if (size >= 64 * kib) {
                EXPECT_EQ(between, size);
                EXPECT_EQ(by_cpu + by_copy.bytes() + by_ipc.bytes(route_id::staged), 0U);
            }
        }
    });
}

} // namespace
} // namespace ucxze::test
