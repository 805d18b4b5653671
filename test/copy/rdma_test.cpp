// What UCP hands an RDMA transport for device memory. The tcp domain plays the network card, and
// claims, requires and refuses what ib does.
#include "test/support/fixtures/conversation.h"
#include "test/support/fixtures/segment.h"
#include "test/support/support.h"
#include "ucx/release/abi.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/uio.h>
#include <ucs/vfs/base/vfs_obj.h>
#include <unistd.h>

#if UCXZE_UCX_SINCE(22)
namespace ucxze::test
{
namespace
{

// The arguments of ibv_reg_dmabuf_mr. Like the kernel, it keeps its own hold on the dma-buf.
struct region {
    uintptr_t address;
    size_t length;
    size_t offset;
    int given_fd;
    int held_fd;

    // A card reads the pages as they are, past the driver.
    byte_vector raw_bytes(uintptr_t start, size_t size) const
    {
        void* const pages = mmap(nullptr, offset + length, PROT_READ, MAP_SHARED, held_fd, 0);
        CHECKED(pages != MAP_FAILED);
        const uint8_t* const first = static_cast<uint8_t*>(pages) + offset + (start - address);
        byte_vector bytes(first, first + size);
        munmap(pages, offset + length);
        return bytes;
    }
};

class fake_card
{
public:
    fake_card()
    {
        open_tcp_ = std::exchange(tcp().md_open, open);
        ucs_vfs_obj_add_dir(nullptr, this, "uct/component/ib/memory_domain/card");
    }
    ~fake_card()
    {
        ucs_vfs_obj_remove(this);
        tcp().md_open = open_tcp_;
        EXPECT_EQ(std::exchange(refusals_, 0), 0) << "UCP had device memory and no dma-buf for it";
    }

    static inline std::vector<region> regions;

private:
    static abi::component& tcp()
    {
        return *reinterpret_cast<abi::component*>(find_component("tcp"));
    }

    static ucs_status_t query(abi::md* /*self*/, abi::md_attr* attributes)
    {
        abi::uct_md_base_md_query(attributes);
        attributes->flags = UCT_MD_FLAG_REG | UCT_MD_FLAG_REG_DMABUF;
        attributes->access_mem_types = UCS_BIT(UCS_MEMORY_TYPE_HOST);
        attributes->reg_mem_types =
            UCS_BIT(UCS_MEMORY_TYPE_HOST) | UCS_BIT(UCS_MEMORY_TYPE_ZE_DEVICE);
        attributes->required_mem_flags = UCS_MEM_FLAG_REGISTRABLE;
        return UCS_OK;
    }

    static ucs_status_t register_memory(abi::md* /*self*/, void* address, size_t length,
                                        const abi::mem_reg_params* params, uct_mem_h* handle)
    {
        if (params->dmabuf_fd != UCT_DMABUF_FD_INVALID) {
            regions.push_back({reinterpret_cast<uintptr_t>(address), length, params->dmabuf_offset,
                               params->dmabuf_fd, dup(params->dmabuf_fd)});
        } else if (!is_readable(address)) {
            ++refusals_; // ibv_reg_mr cannot pin what the CPU cannot reach
            return UCS_ERR_IO_ERROR;
        }
        *handle = address;
        return UCS_OK;
    }

    static bool is_readable(void* address)
    {
        char byte = 0;
        const iovec to{&byte, 1};
        const iovec from{address, 1};
        return process_vm_readv(getpid(), &to, 1, &from, 1, 0) == 1;
    }

    static ucs_status_t open(abi::component* self, const char* name, const void* config,
                             abi::md** opened)
    {
        static abi::md_ops ops;
        CHECKED(open_tcp_(self, name, config, opened));
        ops = *std::exchange((*opened)->ops, &ops);
        ops.query = query;
        ops.mem_reg = register_memory;
        ops.mem_dereg = [](abi::md*, const abi::mem_dereg_params*) { return UCS_OK; };
        return UCS_OK;
    }

    static inline decltype(abi::component::md_open) open_tcp_;
    static inline int refusals_ = 0;
};

void expect_region_to_hold(const app_buffer& buffer)
{
    ASSERT_EQ(fake_card::regions.size(), 1U);
    const region given = std::exchange(fake_card::regions, {}).front();
    ASSERT_LE(given.address, buffer.address());
    EXPECT_GE(given.address + given.length, buffer.address() + buffer.size());
    // The kernel refuses a region that breaks either of these.
    EXPECT_EQ(given.offset % getpagesize(), given.address % getpagesize());
    EXPECT_LE(given.offset + given.length, lseek(given.held_fd, 0, SEEK_END));
    EXPECT_HOLDS(buffer, given.raw_bytes(buffer.address(), buffer.size()));
    close(given.held_fd);
}

/// Every operation on buffers from `make`, between two ranks that only the card joins.
template <class Make>
void expect_staging_past_the_card(variable_list variables, Make make)
{
    variables.emplace_back("UCX_TLS=tcp,ze_copy");
    in_fresh_process(variables, [make] {
        on_two_ranks([make](peer_channel& channel, int rank) {
            const fake_card card;
            conversation talk(channel, rank);
            for (const operation how : all_operations) {
                const app_buffer buffer = make();
                EXPECT_EQ(talk.move(how, buffer).by_copy, 2 * buffer.size());
                EXPECT_NE(talk.ucp().map(buffer), nullptr);
            }
            EXPECT_EQ(fake_card::regions.size(), 0U);
        });
    });
}

SUITE_TAGS(rdma_dmabuf, "raw_pages");

TEST(rdma_dmabuf, a_card_gets_a_dmabuf_that_holds_the_buffer_or_none_if_it_may_be_compressed)
{
    for (const char* whole : {"cuda", "cuda,ze-device"}) {
        const scoped_variables setting({std::string("UCX_MEMTYPE_REG_WHOLE_ALLOC_TYPES=") + whole});
        const fake_card card;
        const ucp_stack ucp;
        const memory_place place(ze_device, other_device());
        const std::array<app_buffer, 3> buffers{
            {{place, 5000, 1}, {place, 70000, 33}, {place, 3 * mib, 4097}}};
        for (const app_buffer& buffer : buffers) {
            TRACE(whole << ", " << buffer.size() << " bytes");
            const owned<ucp_mem_h> mapped = ucp.map(buffer);
            for (const region& given : fake_card::regions) {
                EXPECT_EQ(fcntl(given.given_fd, F_GETFD), -1) << "UCP closes the fd it was given";
            }
            if (!fake_card::regions.empty() || !may_compress()) {
                expect_region_to_hold(buffer);
            }
        }
    }
}

TEST(rdma_dmabuf, a_card_gets_memory_that_ucx_allocated_even_where_other_memory_is_compressed)
{
    in_fresh_process({"ZESIM_CARDS=1"}, [] {
        const fake_card card;
        const ucp_stack ucp;
        constexpr size_t size = 300 * kib;
        expect_region_to_hold({ze_device, ucp.allocate_on_device(size), size});
    });
}

TEST(rdma_dmabuf, memory_is_staged_with_dmabuf_off)
{
    expect_staging_past_the_card({"UCX_ZE_COPY_DMABUF=n"},
                                 [] { return app_buffer(ze_device, mib); });
}

TEST(rdma_dmabuf, compressed_memory_is_staged)
{
    if (simulator() == nullptr && (!may_compress() || devices().size() > 1)) {
        GTEST_SKIP() << "needs a driver that compresses";
    }
    expect_staging_past_the_card({"ZESIM_PROFILE=bmg", "ZESIM_CARDS=1"},
                                 [] { return app_buffer(ze_device, mib); });
}

TEST(rdma_dmabuf, shared_memory_that_migrates_is_staged)
{
    SKIP_UNLESS_SIMULATED();
    expect_staging_past_the_card({"ZESIM_PROFILE=bmg"}, [] { return app_buffer(ze_managed, mib); });
}

TEST(rdma_dmabuf, memory_whose_export_is_refused_is_staged)
{
    SKIP_UNLESS_SIMULATED();
    expect_staging_past_the_card({"ZESIM_PROFILE=pvc", "ZESIM_REFUSE_EXPORT=y"},
                                 [] { return app_buffer(ze_device, mib); });
}

TEST(rdma_dmabuf, memory_on_two_tiles_is_staged)
{
    SKIP_UNLESS_SIMULATED();
    expect_staging_past_the_card(
        {"ZESIM_PROFILE=pvc", "ZE_FLAT_DEVICE_HIERARCHY=COMPOSITE", "ZESIM_SPLIT_TILES=y"},
        [] { return on_both_tiles(0, mib); });
}

TEST(rdma_dmabuf, virtual_memory_that_no_one_dmabuf_holds_is_staged)
{
    if (!segment::is_supported()) {
        GTEST_SKIP() << "needs virtual memory";
    }
    expect_staging_past_the_card({}, [] { return segment::mapped(2)->buffer(); });
    expect_staging_past_the_card({}, [] {
        const auto range = std::make_shared<segment>(1);
        range->map(0, 0, segment::piece);
        return range->buffer();
    });
}

} // namespace
} // namespace ucxze::test
#endif
