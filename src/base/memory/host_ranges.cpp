#include "base/memory/host_ranges.h"

#include <link.h>
#include <pthread.h>

#include <algorithm>
#include <fstream>
#include <sstream>
#include <string>

// glibc's record of the break. sbrk(0) would go through UCX's memory hooks.
extern "C" void* __curbrk;

namespace ucxze
{
namespace
{

uintptr_t heap_end()
{
    return reinterpret_cast<uintptr_t>(__atomic_load_n(&__curbrk, __ATOMIC_RELAXED));
}

uintptr_t read_heap_start()
{
    constexpr int start_brk_field = 47;
    std::string line;
    std::getline(std::ifstream("/proc/self/stat"), line);
    // The second field, the program's name, may hold spaces.
    std::istringstream fields(line.substr(line.rfind(')') + 1));
    std::string skipped;
    for (int field = 3; field < start_brk_field; ++field) {
        fields >> skipped;
    }
    uintptr_t start = 0;
    fields >> start;
    return start != 0 ? start : UINTPTR_MAX;
}

struct stack_range {
    uintptr_t bottom;
    uintptr_t top;
};

stack_range read_stack()
{
    // With no stack limit, glibc reports everything down to the nearest mapping as stack.
    constexpr size_t surely_stack = size_t{64} << 20;
    pthread_attr_t attributes;
    if (pthread_getattr_np(pthread_self(), &attributes) != 0) {
        return {1, 1};
    }
    void* bottom = nullptr;
    size_t size = 0;
    pthread_attr_getstack(&attributes, &bottom, &size);
    pthread_attr_destroy(&attributes);
    const uintptr_t top = reinterpret_cast<uintptr_t>(bottom) + size;
    return {top - std::min(size, surely_stack), top};
}

} // namespace

host_ranges::host_ranges() : heap_start_(read_heap_start())
{
    dl_iterate_phdr(
        [](dl_phdr_info* program, size_t, void* argument) {
            auto& self = *static_cast<host_ranges*>(argument);
            for (int i = 0; i < program->dlpi_phnum; ++i) {
                const auto& segment = program->dlpi_phdr[i];
                if (segment.p_type == PT_LOAD) {
                    const uintptr_t start = program->dlpi_addr + segment.p_vaddr;
                    self.image_start_ = std::min(self.image_start_, start);
                    self.image_end_ = std::max(self.image_end_, start + segment.p_memsz);
                }
            }
            return 1; // the program comes first
        },
        this);
}

bool host_ranges::contain(uintptr_t address) const
{
    // An empty message may have a null pointer.
    constexpr uintptr_t first_page = 4096;
    if (address < first_page || (address >= heap_start_ && address < heap_end()) ||
        (address >= image_start_ && address < image_end_)) {
        return true;
    }
    thread_local stack_range stack{};
    if (stack.top == 0) {
        stack = read_stack();
    }
    return address >= stack.bottom && address < stack.top;
}

} // namespace ucxze
