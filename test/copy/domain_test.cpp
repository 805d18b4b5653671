// ze_copy's memory domain: names, topology, allocation and dma-buf export.
#include "src/ucx/release/abi.h"
#include "test/support/support.h"

#include <fcntl.h>
#include <unistd.h>

#include <set>

namespace ucxze::test
{
namespace
{

ucs_sys_device_t sys_device_of(const memory_domain& domain, int device)
{
    return domain.query(allocate({ze_device, device}, 64).get(), 1).sys_dev;
}

allocation allocate_through(const memory_domain& domain, memory_kind kind,
                            [[maybe_unused]] ucs_sys_device_t device, size_t size)
{
    uct_md_h md = domain.md();
    uct_mem_alloc_params_t params{};
    params.field_mask = UCT_MEM_ALLOC_PARAM_FIELD_FLAGS | UCT_MEM_ALLOC_PARAM_FIELD_MEM_TYPE |
                        UCT_MEM_ALLOC_PARAM_FIELD_MDS;
    params.flags = UCT_MD_MEM_ACCESS_ALL;
    params.mem_type = memory_type(kind);
    params.mds = {&md, 1};
#if UCXZE_UCX_SINCE(19)
    params.field_mask |= UCT_MEM_ALLOC_PARAM_FIELD_SYS_DEVICE;
    params.sys_device = device;
#endif
    const uct_alloc_method_t method = UCT_ALLOC_METHOD_MD;
    uct_allocated_memory_t memory{};
    CHECKED(uct_mem_alloc(size, &method, 1, &params, &memory));
    return {memory.address, [memory](void*) { EXPECT_OK(uct_mem_free(&memory)); }};
}

/// Asks the driver, not the plugin.
void expect_to_be_at(const void* address, memory_place place)
{
    ze_memory_allocation_properties_t properties{};
    properties.stype = ZE_STRUCTURE_TYPE_MEMORY_ALLOCATION_PROPERTIES;
    ze_device_handle_t owner = nullptr;
    CHECKED(zeMemGetAllocProperties(devices()[place.device].context, address, &properties, &owner));
    EXPECT_EQ(properties.type, place.kind == ze_host     ? ZE_MEMORY_TYPE_HOST
                               : place.kind == ze_device ? ZE_MEMORY_TYPE_DEVICE
                                                         : ZE_MEMORY_TYPE_SHARED);
    if (place.on_gpu()) {
        EXPECT_EQ(device_index(owner), place.device);
    }
}

TEST(copy_domain, keeps_the_names_that_users_know)
{
    const memory_domain domain(transport_id::ze_copy);
    const std::vector<uct_tl_resource_desc_t> resources = domain.resources();
    ASSERT_EQ(resources.size(), 1U);
    EXPECT_STREQ(domain.attributes().component_name, "ze_cpy");
    EXPECT_STREQ(resources[0].tl_name, "ze_copy");
    EXPECT_EQ(std::string(resources[0].dev_name).substr(0, 4), "GPU0");
    EXPECT_EQ(resources[0].dev_type, UCT_DEVICE_TYPE_ACC);
}

void expect_true_topology()
{
    const memory_domain domain(transport_id::ze_copy);
    std::set<ucs_sys_device_t> distinct;
    for (int device = 0; device < device_count(); ++device) {
        const ucs_sys_device_t sys_device = sys_device_of(domain, device);
        distinct.insert(sys_device);
        ze_pci_ext_properties_t pci{};
        pci.stype = ZE_STRUCTURE_TYPE_PCI_EXT_PROPERTIES;
        if (zeDevicePciGetPropertiesExt(devices()[device].handle, &pci) == ZE_RESULT_SUCCESS) {
            ucs_sys_bus_id_t bus{};
            ASSERT_OK(ucs_topo_get_device_bus_id(sys_device, &bus));
            EXPECT_EQ(bus.domain, pci.address.domain);
            EXPECT_EQ(bus.bus, pci.address.bus);
            EXPECT_EQ(bus.slot, pci.address.device);
            EXPECT_EQ(std::string(ucs_topo_sys_device_get_name(sys_device)).substr(0, 3), "GPU");
        }
    }
    EXPECT_EQ(distinct.size(), devices().size());
}

TEST(copy_domain, each_tile_is_a_system_device_at_its_pci_address)
{
    expect_true_topology();
}

TEST(copy_domain, renumbered_devices_and_further_drivers_are_found)
{
    SKIP_UNLESS_SIMULATED();
    for (const char* machine : {"ZE_AFFINITY_MASK=1", "ZE_AFFINITY_MASK=1,0",
                                "ZESIM_DRIVERS=empty_first", "ZESIM_DRIVERS=per_card"}) {
        TRACE(machine);
        in_fresh_process({"ZESIM_PROFILE=bmg", machine}, [] {
            expect_true_topology();
            const app_buffer source({ze_device, other_device()}, mib);
            const app_buffer destination(ze_device, mib);
            ASSERT_OK(uct_stack().copy(rma_op::put, destination, source));
            EXPECT_HOLDS(destination, source);
        });
    }
}

TEST(copy_domain, allocates_each_kind_on_the_device_asked_for)
{
    SKIP_BEFORE_UCX(19);
    const uct_stack uct;
    for (const memory_kind kind : {ze_host, ze_device, ze_managed}) {
        for (int device = 0; device < device_count(); ++device) {
            const memory_place place(kind, device);
            TRACE(place);
            constexpr size_t size = 100 * kib;
            const app_buffer buffer(
                place, allocate_through(uct, kind, sys_device_of(uct, device), size), size);
            expect_to_be_at(buffer.data(), place);
            EXPECT_EQ(uct.query(buffer.data(), buffer.size()).mem_type, memory_type(kind));
            const app_buffer source(ze_device, buffer.size());
            ASSERT_OK(uct.copy(rma_op::put, buffer, source));
            EXPECT_HOLDS(buffer, source);
        }
    }
}

TEST(copy_domain, the_device_ordinal_picks_the_default_device)
{
    SKIP_UNLESS_SEVERAL_DEVICES();
    const scoped_variables setting(
        {"UCX_ZE_COPY_DEVICE_ORDINAL=" + std::to_string(other_device())});
    const memory_domain domain(transport_id::ze_copy);
    const uct_tl_resource_desc_t resource = domain.resources().at(0);
    EXPECT_EQ(resource.sys_device, sys_device_of(domain, other_device()));
    EXPECT_STREQ(resource.dev_name, ucs_topo_sys_device_get_name(resource.sys_device));
    expect_to_be_at(allocate_through(domain, ze_device, UCS_SYS_DEVICE_ID_UNKNOWN, mib).get(),
                    {ze_device, other_device()});
}

/// Reads through a dma-buf from outside this process, as a network card would.
void expect_dmabuf_to_hold(const app_buffer& buffer, int exported, size_t offset)
{
    const int fd = fcntl(exported, F_DUPFD, child_process::child_fd + 1); // the reader inherits it
    in_fresh_process(
        {}, [=, device = buffer.place().device, size = buffer.size(), seed = buffer.seed()] {
            const ze_external_memory_import_fd_t import{ZE_STRUCTURE_TYPE_EXTERNAL_MEMORY_IMPORT_FD,
                                                        nullptr,
                                                        ZE_EXTERNAL_MEMORY_TYPE_FLAG_DMA_BUF, fd};
            const ze_device_mem_alloc_desc_t desc{ZE_STRUCTURE_TYPE_DEVICE_MEM_ALLOC_DESC, &import,
                                                  0, 0};
            const gpu_device& gpu = devices()[device];
            void* start = nullptr;
            CHECKED(zeMemAllocDevice(gpu.context, &desc, offset + size, 0, gpu.handle, &start));
            byte_vector bytes(size);
            read_device(device, bytes.data(), static_cast<char*>(start) + offset, size);
            CHECKED(zeMemFree(gpu.context, start));
            EXPECT_EQ(difference(bytes, pattern(seed, size)), "");
        });
    close(fd);
}

TEST_TAGS(copy_domain, a_dmabuf_offset_finds_the_bytes_in_pooled_and_whole_allocations,
          "raw_pages");
TEST(copy_domain, a_dmabuf_offset_finds_the_bytes_in_pooled_and_whole_allocations)
{
    const memory_domain domain(transport_id::ze_copy);
    abi::md_attr attributes{};
    attributes.field_mask = ~uint64_t{0};
    CHECKED(abi::uct_md_query_v2(domain.md(), &attributes));
    ASSERT_NE(attributes.dmabuf_mem_types & UCS_BIT(UCS_MEMORY_TYPE_ZE_DEVICE), 0U);

    const memory_place place(ze_device, other_device());
    const std::array<app_buffer, 4> buffers{
        {{place, 5000, 1}, {place, 5000, 33}, {place, 70000}, {place, 3 * mib, 4097}}};
    // The second round fails if the first one's fds were the driver's own.
    for (int round = 0; round < 2; ++round) {
        for (const app_buffer& buffer : buffers) {
            const uct_md_mem_attr_t found =
                domain.query(buffer.data(), buffer.size(),
                             UCT_MD_MEM_ATTR_FIELD_DMABUF_FD | UCT_MD_MEM_ATTR_FIELD_DMABUF_OFFSET);
            if (found.dmabuf_fd < 0 && may_compress()) {
                continue; // any that is given has to hold the bytes
            }
            ASSERT_GE(found.dmabuf_fd, 0);
            expect_dmabuf_to_hold(buffer, found.dmabuf_fd, found.dmabuf_offset);
            close(found.dmabuf_fd);
        }
    }
}

} // namespace
} // namespace ucxze::test
