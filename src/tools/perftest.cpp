// libucx_perftest_ze: ze-host, ze-device and ze-managed buffers for the stock ucx_perftest.
#include "tools/perftest_gpus.h"
#include "ucx/release/perftest_abi.h"

#include <ucp/api/ucp.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <stdexcept>

namespace ucxze::perftest
{
namespace
{

template <typename work_type>
ucs_status_t guarded(work_type work) noexcept
{
    try {
        work();
        return UCS_OK;
    } catch (const std::exception& error) {
        std::fprintf(stderr, "ucx_perftest: ze: %s\n", error.what());
        return UCS_ERR_IO_ERROR;
    }
}

/// For calls that cannot report failure: the test would otherwise poll for ever.
template <typename work_type>
void or_exit(work_type work) noexcept
{
    if (guarded(work) != UCS_OK) {
        std::_Exit(EXIT_FAILURE);
    }
}

void require_known_layouts()
{
    unsigned major = 0;
    unsigned minor = 0;
    unsigned release = 0;
    ucp_get_version(&major, &minor, &release);
    if (major != UCP_API_MAJOR || minor != UCP_API_MINOR) {
        throw std::runtime_error(std::string("this module was not built for UCX ") +
                                 ucp_get_version_string());
    }
}

ucs_status_t start_thread(test_state* /*test*/) noexcept
{
    return guarded([] {
        require_known_layouts();
        gpus::instance();
    });
}

/// The processes of a test take the GPUs in turn.
template <ucs_memory_type_t type>
ucs_status_t allocate(const test_state* test, size_t size, unsigned access,
                      uct_allocated_memory_t* buffer) noexcept
{
    return guarded([&] {
        gpus& all = gpus::instance();
        uct_allocated_memory_t made = on_no_device();
        made.address = all.allocate(type, test->calls->own_index(test->group), size);
        made.length = size;
        made.method = UCT_ALLOC_METHOD_MD;
        made.mem_type = type;
        made.md = uct_state_of(test, buffer).md;
        ucs_status_t status = uct_md_mem_reg(made.md, made.address, size, access, &made.memh);
        if (status != UCS_OK) {
            zeMemFree(all.context(), made.address);
            throw std::runtime_error(std::string("cannot register ") + ucs_memory_type_names[type] +
                                     " memory: " + ucs_status_string(status));
        }
        *buffer = made;
    });
}

void release(const test_state* /*test*/, uct_allocated_memory_t* buffer) noexcept
{
    uct_md_mem_dereg(buffer->md, buffer->memh);
    guarded([&] { ZE_OR_THROW(zeMemFree, gpus::instance().context(), buffer->address); });
}

void copy(void* to, ucs_memory_type_t to_type, const void* from, ucs_memory_type_t from_type,
          size_t size) noexcept
{
    auto on_host = [](ucs_memory_type_t type) {
        return type == UCS_MEMORY_TYPE_HOST || type == UCS_MEMORY_TYPE_ZE_HOST;
    };
    if (on_host(to_type) && on_host(from_type)) {
        std::memcpy(to, from, size);
    } else {
        or_exit([&] { gpus::instance().copy(to, from, size); });
    }
}

void* fill(void* to, int value, size_t size) noexcept
{
    or_exit([&] {
        constexpr size_t piece_size = size_t{4} << 20;
        std::vector<char> piece(std::min(size, piece_size), char(value));
        for (size_t done = 0; done < size; done += piece.size()) {
            gpus::instance().copy(static_cast<char*>(to) + done, piece.data(),
                                  std::min(piece.size(), size - done));
        }
    });
    return to;
}

template <ucs_memory_type_t type>
void offer()
{
    static constexpr memory_calls calls = {type, start_thread, allocate<type>, release, copy, fill};
    ucx_perf_mem_type_allocators[type] = &calls;
}

} // namespace
} // namespace ucxze::perftest

extern "C" ucs_status_t ucs_module_global_init() noexcept
{
    using ucxze::perftest::offer;
    offer<UCS_MEMORY_TYPE_ZE_HOST>();
    offer<UCS_MEMORY_TYPE_ZE_DEVICE>();
    offer<UCS_MEMORY_TYPE_ZE_MANAGED>();
    return UCS_OK;
}
