#include "mpi/ompi/library.h"

#include "base/transfer/failure_trap.h"
#include "base/util/error.h"
#include "base/util/loaded_objects.h"
#include "base/util/log.h"

#include <dlfcn.h>

#include <cstring>

namespace ucxze::ompi
{
namespace
{

size_t size_of_symbol(const char* name)
{
    Dl_info found;
    Elf64_Sym* entry = nullptr;
    return dladdr1(find_symbol(name), &found, reinterpret_cast<void**>(&entry), RTLD_DL_SYMENT) !=
                       0 &&
                   entry != nullptr
               ? entry->st_size
               : 0;
}

size_t size_of_class(const char* name)
{
    const auto* type = symbol<object_class>(name);
    return type != nullptr && size_of_symbol(name) == sizeof(object_class) ? type->size : 0;
}

} // namespace

// Python loads Open MPI where only its own libraries see it.
void* find_symbol(const char* name)
{
    void* found = dlsym(RTLD_DEFAULT, name);
    for (const dl_phdr_info& library :
         found == nullptr ? loaded_objects() : std::vector<dl_phdr_info>()) {
        void* const handle =
            std::strstr(library.dlpi_name, "/libmpi") != nullptr ? handle_of(library) : nullptr;
        found = found == nullptr && handle != nullptr ? dlsym(handle, name) : found;
    }
    return found;
}

size_t accelerator_slots()
{
    return size_of_symbol("opal_accelerator") / sizeof(void*);
}

std::string unknown_layout()
{
    const size_t slots = accelerator_slots();
    if (slots != accelerator_slots_in_5 && slots != accelerator_slots_in_6) {
        return format("its accelerator table has %zu functions", slots);
    }
    if (size_of_class("opal_object_t_class") != sizeof(object) ||
        size_of_class("mca_base_component_list_item_t_class") != sizeof(component_item)) {
        return "it is built with --enable-debug";
    }
    if (size_of_symbol("opal_accelerator_base_selected_component") != sizeof(any_component)) {
        return "its components have another size";
    }
    const auto* eight = symbol<datatype>("opal_datatype_int8");
    if (eight == nullptr || (eight->flags & datatype::is_predefined) == 0 || eight->size != 8 ||
        eight->true_lb != 0 || eight->true_ub != 8 || eight->lb != 0 || eight->ub != 8) {
        return "its datatypes have other fields";
    }
    return "";
}

bool has_our_accelerator()
{
    return unknown_layout().empty() &&
           std::strcmp(symbol<any_component>("opal_accelerator_base_selected_component")->name,
                       "ze") == 0;
}

object* new_object(object_class& type)
{
    static auto* const initialize = symbol<void(object_class*)>("opal_class_initialize");
    initialize(&type);
    auto* made = static_cast<object*>(std::calloc(1, type.size));
    if (made == nullptr) {
        throw std::bad_alloc();
    }
    *made = {&type, 1};
    return made;
}

int report_exception() noexcept
{
    try {
        throw;
    } catch (const std::exception& cause) {
        ucs_error("ucx-ze: for Open MPI, %s", cause.what());
    }
    return failure_trap::note_failure() ? success : failure;
}

} // namespace ucxze::ompi
