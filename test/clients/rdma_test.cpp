// What UCP hands an RDMA transport for device memory. The tcp domain plays the network card.
#include "test/support/support.h"
#include "ucx/abi.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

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
    fake_card() { open_tcp_ = std::exchange(tcp().md_open, open); }
    ~fake_card() { tcp().md_open = open_tcp_; }

    static inline std::vector<region> regions;

private:
    static abi::component& tcp()
    {
        return *reinterpret_cast<abi::component*>(find_component("tcp"));
    }

    static ucs_status_t open(abi::component* self, const char* name, const void* config,
                             abi::md** opened)
    {
        static abi::md_ops ops;
        CHECKED(open_tcp_(self, name, config, opened));
        ops = *std::exchange((*opened)->ops, &ops);
        ops.query = [](abi::md*, abi::md_attr* attributes) {
            abi::uct_md_base_md_query(attributes);
            attributes->flags = UCT_MD_FLAG_REG | UCT_MD_FLAG_REG_DMABUF;
            attributes->reg_mem_types = attributes->access_mem_types =
                UCS_BIT(UCS_MEMORY_TYPE_HOST);
            return UCS_OK;
        };
        ops.mem_reg = [](abi::md*, void* address, size_t length, const abi::mem_reg_params* params,
                         uct_mem_h* handle) {
            if (params->dmabuf_fd != UCT_DMABUF_FD_INVALID) {
                regions.push_back({reinterpret_cast<uintptr_t>(address), length,
                                   params->dmabuf_offset, params->dmabuf_fd,
                                   dup(params->dmabuf_fd)});
            }
            *handle = address;
            return UCS_OK;
        };
        ops.mem_dereg = [](abi::md*, const abi::mem_dereg_params*) { return UCS_OK; };
        return UCS_OK;
    }

    static inline decltype(abi::component::md_open) open_tcp_;
};

TEST(rdma_dmabuf, a_card_gets_a_dmabuf_that_holds_the_buffer)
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
            ASSERT_EQ(fake_card::regions.size(), 1U);
            const region given = std::exchange(fake_card::regions, {}).front();
            EXPECT_EQ(fcntl(given.given_fd, F_GETFD), -1) << "UCP closes the fd that it was given";
            ASSERT_LE(given.address, buffer.address());
            EXPECT_GE(given.address + given.length, buffer.address() + buffer.size());
            // The kernel refuses a region that breaks either of these.
            EXPECT_EQ(given.offset % getpagesize(), given.address % getpagesize());
            EXPECT_LE(given.offset + given.length, lseek(given.held_fd, 0, SEEK_END));
            EXPECT_HOLDS(buffer, given.raw_bytes(buffer.address(), buffer.size()));
            close(given.held_fd);
        }
    }
}

TEST(rdma_dmabuf, a_card_gets_no_device_memory_with_dmabuf_off)
{
    const scoped_variables setting({"UCX_ZE_COPY_DMABUF=n"});
    const fake_card card;
    const ucp_stack ucp;
    const app_buffer buffer(ze_device, mib);
    EXPECT_NE(ucp.map(buffer), nullptr);
    EXPECT_EQ(fake_card::regions.size(), 0U);
}

} // namespace
} // namespace ucxze::test
