#include "base/util/loaded_objects.h"

#include "base/util/error.h"

#include <dlfcn.h>
#include <sys/mman.h>

#include <algorithm>
#include <span>

namespace ucxze
{
namespace
{

constexpr uintptr_t page_size = 4096;

std::span<const Elf64_Phdr> segments_of(const dl_phdr_info& object)
{
    return {object.dlpi_phdr, object.dlpi_phnum};
}

// Zero if the object has no such entry.
uintptr_t dynamic_entry(const dl_phdr_info& object, Elf64_Sxword tag)
{
    const auto segments = segments_of(object);
    const auto dynamic = std::ranges::find(segments, Elf64_Word{PT_DYNAMIC}, &Elf64_Phdr::p_type);
    if (dynamic == segments.end()) {
        return 0;
    }
    const auto* entry = reinterpret_cast<const Elf64_Dyn*>(object.dlpi_addr + dynamic->p_vaddr);
    while (entry->d_tag != tag && entry->d_tag != DT_NULL) {
        ++entry;
    }
    return entry->d_tag == tag ? entry->d_un.d_val : 0;
}

// The loader protects the whole pages of one segment after it has relocated them.
bool is_read_only(const dl_phdr_info& object, uintptr_t page)
{
    return std::ranges::any_of(segments_of(object), [&](const Elf64_Phdr& segment) {
        const uintptr_t start = object.dlpi_addr + segment.p_vaddr;
        return segment.p_type == PT_GNU_RELRO && page + page_size > start &&
               page + page_size <= start + segment.p_memsz;
    });
}

void write_slot(const dl_phdr_info& object, uintptr_t slot, uintptr_t value)
{
    const uintptr_t page = slot & -page_size;
    const auto protect = [&](int access) {
        if (is_read_only(object, page) &&
            mprotect(reinterpret_cast<void*>(page), page_size, access) != 0) {
            throw_errno("rebinding a symbol");
        }
    };
    protect(PROT_READ | PROT_WRITE);
    __atomic_store_n(reinterpret_cast<uintptr_t*>(slot), value, __ATOMIC_RELEASE);
    protect(PROT_READ);
}

} // namespace

std::vector<dl_phdr_info> loaded_objects()
{
    std::vector<dl_phdr_info> found;
    dl_iterate_phdr(
        [](dl_phdr_info* object, size_t, void* list) {
            static_cast<std::vector<dl_phdr_info>*>(list)->push_back(*object);
            return 0;
        },
        &found);
    return found;
}

bool holds_address(const dl_phdr_info& object, const void* address)
{
    const uintptr_t offset = reinterpret_cast<uintptr_t>(address) - object.dlpi_addr;
    return std::ranges::any_of(segments_of(object), [offset](const Elf64_Phdr& segment) {
        return segment.p_type == PT_LOAD && offset - segment.p_vaddr < segment.p_memsz;
    });
}

void* handle_of(const dl_phdr_info& object)
{
    return dlopen(object.dlpi_name[0] != '\0' ? object.dlpi_name : nullptr,
                  RTLD_LAZY | RTLD_NOLOAD);
}

void rebind_imports(const dl_phdr_info& object,
                    const std::function<void*(const char* name)>& target_for)
{
    // Opening it waits for another thread that is still relocating it.
    void* const handle = handle_of(object);
    if (handle == nullptr) {
        return;
    }
    const auto* symbols = reinterpret_cast<const Elf64_Sym*>(dynamic_entry(object, DT_SYMTAB));
    const auto* names = reinterpret_cast<const char*>(dynamic_entry(object, DT_STRTAB));
    for (const auto& [table, size] : {std::pair(DT_RELA, DT_RELASZ), {DT_JMPREL, DT_PLTRELSZ}}) {
        const auto* first = reinterpret_cast<const Elf64_Rela*>(dynamic_entry(object, table));
        for (const Elf64_Rela& each :
             std::span(first, dynamic_entry(object, size) / sizeof(*first))) {
            const uint32_t type = ELF64_R_TYPE(each.r_info);
            const Elf64_Sym& symbol = symbols[ELF64_R_SYM(each.r_info)];
            const bool is_address =
                type == R_X86_64_JUMP_SLOT || type == R_X86_64_GLOB_DAT || type == R_X86_64_64;
            void* const target = is_address && symbol.st_shndx == SHN_UNDEF
                                     ? target_for(names + symbol.st_name)
                                     : nullptr;
            if (target != nullptr) {
                write_slot(object, object.dlpi_addr + each.r_offset,
                           reinterpret_cast<uintptr_t>(target) + each.r_addend);
            }
        }
    }
    dlclose(handle);
}

} // namespace ucxze
