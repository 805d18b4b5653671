// What an engine makes of the application's own pages. Linux 6.11 and newer can describe the
// mapping behind an address cheaply; on older kernels these checks pass everything.
#include "test/sim/front/back_end.h"

#include <fcntl.h>
#include <sys/ioctl.h>

#include <cerrno>

namespace zesim
{
namespace
{

/// The kernel's struct procmap_query, which Debian 12's headers lack.
struct mapping_query {
    uint64_t size, query_flags, address;
    uint64_t start, end, flags, page_size, offset, inode;
    uint32_t major, minor, name_size, build_id_size;
    uint64_t name, build_id;
};
constexpr uint64_t readable = 1, writable = 2, shared = 8;

int maps_fd = -1;

// At load, so that a test's first count of fds already includes it.
__attribute__((constructor)) void open_maps()
{
    maps_fd = open("/proc/self/maps", O_RDONLY | O_CLOEXEC);
}

bool describe(uintptr_t address, mapping_query& query)
{
    query.size = sizeof query;
    query.address = address;
    return ioctl(maps_fd, _IOWR('f', 17, mapping_query), &query) == 0;
}

bool is_device_alias(uintptr_t address)
{
    char name[64] = {};
    mapping_query query{};
    query.name = reinterpret_cast<uintptr_t>(name);
    query.name_size = sizeof name;
    return describe(address, query) && std::string_view(name).starts_with("/memfd:zesim-");
}

bool allows(uintptr_t address, uint64_t access, mapping_query& query)
{
    return describe(address, query) ? (query.flags & access) != 0 : errno != ENOENT;
}

} // namespace

void back_end::check_pageable(uintptr_t address, bool written)
{
    mapping_query query{};
    enforce(allows(address, written ? writable : readable, query),
            "the pointer is neither known to this context nor accessible host memory");
    enforce((query.flags & shared) == 0 || !is_device_alias(address),
            "the pointer is a CPU mapping of device memory", ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY);
}

void back_end::pin(void* start, size_t size)
{
    const auto first = reinterpret_cast<uintptr_t>(start);
    mapping_query query{};
    require(allows(first, readable, query) && allows(first + size - 1, readable, query),
            ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY);
}

void back_end::unpin(void* /*start*/) {}

} // namespace zesim
