// Intel's extensions: pinning the application's own pages, and hearing of frees.
#include "memory.h"
#include "tables.h"

namespace zesim
{
namespace
{

auto* find_import(const void* pointer)
{
    return find_range(memory().host_imports, reinterpret_cast<uintptr_t>(pointer));
}

void import_pointer(ze_driver_handle_t owner, void* pointer, size_t size)
{
    driver::of(owner);
    require(pointer != nullptr && size != 0);
    const auto first = reinterpret_cast<uintptr_t>(pointer);
    const std::lock_guard lock(memory().mutex);
    const auto* at_start = find_range(memory().host_imports, first);
    const auto* at_end = find_range(memory().host_imports, first + size - 1);
    if (at_start != nullptr && at_start == at_end) {
        return;
    }
    require(at_start == nullptr, at_end == nullptr ? ZE_RESULT_ERROR_HANDLE_OBJECT_IN_USE
                                                   : ZE_RESULT_ERROR_OVERLAPPING_REGIONS);
    require(at_end == nullptr, ZE_RESULT_ERROR_INVALID_SIZE);
    memory().mutex.admitting_readers([&] { back_end::pin(pointer, size); });
    memory().host_imports[first].size = size;
}

void release_pointer(ze_driver_handle_t owner, void* pointer)
{
    driver::of(owner);
    const std::lock_guard lock(memory().mutex);
    const auto* import = find_import(pointer);
    require(import != nullptr);
    enforce_unused(import->second.users, "the imported memory is in use by a command");
    const uintptr_t first = import->first;
    memory().host_imports.erase(first);
    memory().mutex.admitting_readers([&] { back_end::unpin(reinterpret_cast<void*>(first)); });
}

ze_result_t get_base(ze_driver_handle_t owner, void* pointer, void** base)
{
    driver::of(owner);
    const std::shared_lock lock(memory().mutex);
    const auto* import = find_import(pointer);
    if (import != nullptr && base != nullptr) {
        *base = reinterpret_cast<void*>(import->first);
    }
    return import != nullptr ? ZE_RESULT_SUCCESS : ZE_RESULT_ERROR_INVALID_ARGUMENT;
}

struct free_callback_description : ze_base_desc_t {
    free_callback wanted;
};

void register_free_callback(ze_context_handle_t owner, free_callback_description* description,
                            void* pointer)
{
    const std::lock_guard lock(memory().mutex);
    block* whole = memory().find(context::of(owner), pointer);
    require(whole != nullptr);
    whole->on_free = given(description).wanted;
}

template <auto Function>
std::pair<std::string_view, void*> named(const char* name)
{
    return {name, reinterpret_cast<void*>(entry<Function>(name))};
}

} // namespace

void* find_extension_function(const char* name)
{
    for (const auto& [known, function] :
         {named<import_pointer>("zexDriverImportExternalPointer"),
          named<release_pointer>("zexDriverReleaseImportedPointer"),
          named<get_base>("zexDriverGetHostPointerBaseAddress"),
          named<register_free_callback>("zexMemFreeRegisterCallbackExt")}) {
        const bool is_too_new =
            known.starts_with("zexMem") && mode().handles != handle_form::opaque;
        if (known == name && !old_api() && !is_too_new) {
            return function;
        }
    }
    return nullptr;
}

} // namespace zesim
