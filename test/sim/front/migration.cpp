#include "migration.h"

#include "memory.h"

#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <csignal>
#include <utility>

namespace zesim
{
namespace
{

constexpr int read_write = PROT_READ | PROT_WRITE;

std::byte* map_shared_pages(size_t size, size_t alignment)
{
    void* const pages = mmap(map_pages(size, alignment, PROT_NONE), size, read_write,
                             MAP_SHARED | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
    require(pages != MAP_FAILED, ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY);
    return static_cast<std::byte*>(pages);
}

std::byte* map_again(std::byte* pages, size_t size)
{
    const long again = syscall(SYS_mremap, pages, 0L, size, MREMAP_MAYMOVE);
    require(again != -1, ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY);
    return reinterpret_cast<std::byte*>(again);
}

} // namespace

struct migrating_memory::fault_handler {
    static fault_handler& get()
    {
        static auto& instance = *new fault_handler;
        return instance;
    }

    /// Again before each move, since the program may have set a handler of its own meanwhile.
    void install()
    {
        struct sigaction ours = {};
        ours.sa_sigaction = on_fault;
        ours.sa_flags = SA_SIGINFO;
        struct sigaction replaced = {};
        sigaction(SIGSEGV, &ours, &replaced);
        previous = replaced.sa_sigaction != on_fault ? replaced : previous;
    }

    static void on_fault(int /*signal*/, siginfo_t* fault, void* /*context*/)
    {
        fault_handler& self = get();
        const std::lock_guard lock(self.mutex);
        auto* const address = static_cast<std::byte*>(fault->si_addr);
        const auto above = self.by_end.upper_bound(address);
        if (above == self.by_end.end() || address < above->second->pages) {
            sigaction(SIGSEGV, &self.previous, nullptr); // which gets the same fault again
        } else if (migrating_memory& touched = *above->second;
                   std::exchange(touched.is_on_device_, false)) {
            std::memcpy(touched.host_copy_, touched.device_copy, touched.size);
            mprotect(touched.pages, touched.size, read_write);
        }
    }

    std::mutex mutex;
    std::map<std::byte*, migrating_memory*> by_end;
    struct sigaction previous = {};
};

migrating_memory::migrating_memory(size_t size, size_t alignment)
    : size(size), pages(map_shared_pages(size, alignment)),
      device_copy(static_cast<std::byte*>(map_pages(size, 0, read_write))),
      host_copy_(map_again(pages, size))
{
    const std::lock_guard lock(fault_handler::get().mutex);
    fault_handler::get().by_end[pages + size] = this;
}

migrating_memory::~migrating_memory()
{
    const std::lock_guard lock(fault_handler::get().mutex);
    fault_handler::get().by_end.erase(pages + size);
    for (std::byte* mapping : {pages, device_copy, host_copy_}) {
        munmap(mapping, size);
    }
}

void migrating_memory::move_to_device()
{
    const std::lock_guard lock(fault_handler::get().mutex);
    if (!std::exchange(is_on_device_, true)) {
        fault_handler::get().install();
        std::memcpy(device_copy, host_copy_, size);
        mprotect(pages, size, PROT_NONE);
    }
}

} // namespace zesim
