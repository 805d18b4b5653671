// The plugin leaves the driver alone until the application starts it.
#include "test/support/fixtures/conversation.h"
#include "test/support/fixtures/rig.h"

#include <poll.h>
#include <ucs/memory/memtype_cache.h>
#include <unistd.h>

namespace ucxze::test
{
namespace
{

bool has_driver_started()
{
    uint32_t count = 0;
    return zeDriverGet(&count, nullptr) != ZE_RESULT_ERROR_UNINITIALIZED;
}

/// In a forked child, whose verdict is its status.
template <class Body>
void expect_in_child(Body body)
{
    const pid_t child = fork();
    if (child == 0) {
        alarm(patience.count());
        EXPECT_NO_THROW(body());
        _exit(testing::Test::HasFailure() || !take_complaints().empty() ? 1 : 0);
    }
    EXPECT_EQ(status_of(child), 0);
}

TEST(driver_start, host_messages_do_not_cause_it_and_stay_inline)
{
    in_fresh_process({}, [] {
        const ucp_stack ucp({.features = UCP_FEATURE_TAG | UCP_FEATURE_RMA | UCP_FEATURE_WAKEUP});
        for (const size_t size : usual_sizes) {
            expect_message_arrives(ucp, pageable, size);
        }
        ucp.pack(ucp.map({pageable, mib}).get());
        EXPECT_OK(ucp.flush());
        EXPECT_FALSE(has_driver_started());
        EXPECT_TRUE(ucs_memtype_cache_is_empty());
    });
}

TEST(driver_start, the_first_small_message_after_it_is_not_taken_for_host_memory)
{
    for (const bool by_init_drivers : {false, true}) {
        in_fresh_process({}, [by_init_drivers] {
            const ucp_stack ucp;
            expect_message_arrives(ucp, pageable, 8);
            // As SYCL finds it. Older loaders lack the function, and devices() calls zeInit.
            void* const init_drivers = dlsym(RTLD_DEFAULT, "zeInitDrivers");
            if (by_init_drivers && init_drivers != nullptr) {
                struct {
                    uint32_t type = 0x20021;
                    void* next = nullptr;
                    uint32_t flags = 1;
                } gpus;
                uint32_t count = 0;
                const ze_result_t result =
                    reinterpret_cast<ze_result_t (*)(uint32_t*, void*, void*)>(init_drivers)(
                        &count, nullptr, &gpus);
                // So do older drivers.
                if (result != ZE_RESULT_ERROR_UNSUPPORTED_FEATURE) {
                    CHECKED(result);
                    EXPECT_FALSE(ucs_memtype_cache_is_empty());
                }
            }
            expect_message_arrives(ucp, ze_device, 8);
            expect_message_arrives(ucp, ze_device, mib);
        });
    }
}

TEST(driver_start, a_mask_that_is_set_after_ucp_init_holds)
{
    SKIP_UNLESS_SEVERAL_DEVICES();
    const ze_device_uuid_t second = devices()[1].uuid;
    // Old drivers number cards, and then their tiles.
    const bool is_tile = variable("I915_STUB_TILES") == "2";
    in_fresh_process({}, [second, is_tile] {
        const ucp_stack ucp;
        expect_message_arrives(ucp, pageable, mib);
        setenv("ZE_AFFINITY_MASK", is_tile ? "0.1" : "1", 1);
        ASSERT_EQ(device_count(), 1);
        EXPECT_EQ(std::memcmp(&devices()[0].uuid, &second, sizeof second), 0);
        expect_message_arrives(ucp, ze_device, mib);
    });
}

TEST(driver_start, allocating_through_ucx_causes_it)
{
    in_fresh_process({}, [] {
        const ucp_stack ucp;
        const allocation memory = ucp.allocate_on_device(mib);
        EXPECT_TRUE(has_driver_started());
        const app_buffer to(ze_device, memory, mib);
        const app_buffer from(pageable, to.size());
        EXPECT_OK(ucp.wait_all({ucp.receive(to), ucp.send(from)}));
        EXPECT_HOLDS(to, from);
    });
}

TEST(driver_start, host_memory_that_was_registered_before_it_is_pinned_after)
{
    SKIP_UNLESS_SIMULATED();
    in_fresh_process({}, [] {
        const uct_stack uct;
        const app_buffer from(pageable, mib);
        const auto memh = uct.register_memory(from);
        EXPECT_OK(uct.copy(rma_op::put, {pageable, mib}, from));
        EXPECT_FALSE(has_driver_started());
        const app_buffer to(ze_device, mib);
        EXPECT_OK(uct.copy(rma_op::put, to, from));
        EXPECT_HOLDS(to, from);
        wait_for_service();
        EXPECT_EQ(event_count("pins"), 1U);
    });
}

TEST(driver_start, an_interface_that_was_armed_before_it_wakes_its_worker)
{
    in_fresh_process({}, [] {
        const uct_stack uct;
        pollfd event{-1, POLLIN, 0};
        CHECKED(uct_iface_event_fd_get(uct.iface(), &event.fd));
        CHECKED(uct_iface_event_arm(uct.iface(), UCT_EVENT_SEND_COMP));
        const app_buffer from(ze_host, mib);
        const app_buffer to(ze_device, mib);
        counted_completion done;
        done.posted(uct.post(rma_op::put, from, to, &done));
        EXPECT_EQ(poll(&event, 1, 1000 * patience.count()), 1);
        EXPECT_OK(uct.wait(done));
        EXPECT_HOLDS(to, from);
    });
}

SUITE_TAGS(forked_child, "unsanitized");

TEST(forked_child, of_a_parent_with_ucx_open_can_use_a_gpu_and_is_another_process_to_it)
{
    in_fresh_process({"UCX_TLS=sm,self"}, [] {
        const ucp_stack parents;
        const byte_vector address = uct_stack().address().iface;
        expect_in_child([&] {
            const ucp_stack own;
            expect_message_arrives(own, ze_device, 8);
            expect_message_arrives(own, ze_device, mib);
            EXPECT_NE(std::memcmp(uct_stack().address().iface.data(), address.data(), 8), 0);
        });
        expect_message_arrives(parents, ze_device, mib);
    });
}

TEST(forked_child, of_a_parent_that_uses_a_gpu_can_open_ucx_for_host_memory)
{
    in_fresh_process({"UCX_TLS=sm,self"}, [] {
        const ucp_stack parents;
        expect_message_arrives(parents, ze_device, mib);
        expect_in_child([] {
            const ucp_stack own;
            for (const size_t size : usual_sizes) {
                expect_message_arrives(own, pageable, size);
            }
            EXPECT_ANY_THROW(own.allocate_on_device(mib));
            take_complaints();
        });
        expect_message_arrives(parents, ze_device, mib);
    });
}

} // namespace
} // namespace ucxze::test
