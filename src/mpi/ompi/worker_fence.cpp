#include "mpi/ompi/worker_fence.h"

#include "base/util/loaded_objects.h"
#include "mpi/ompi/library.h"

#include <ucs/type/status.h>

#include <cstring>

namespace ucxze::ompi
{
namespace
{

// A completed flush orders as much as a fence.
ucs_status_t fence_with_progress(void* worker) noexcept
{
    using callback = void(void* request, ucs_status_t status);
    static auto* const has_several_workers = symbol<bool>("opal_common_ucx_thread_enabled");
    static auto* const progress_all = symbol<int()>("opal_progress");
    static auto* const progress = symbol<unsigned(void*)>("ucp_worker_progress");
    static auto* const flush =
        symbol<ucs_status_ptr_t(void*, unsigned, callback*)>("ucp_worker_flush_nb");
    static auto* const status_of = symbol<ucs_status_t(void*)>("ucp_request_check_status");
    static auto* const release = symbol<void(void*)>("ucp_request_free");
    static auto* const fence = symbol<ucs_status_t(void*)>("ucp_worker_fence");

    ucs_status_ptr_t request =
        *has_several_workers ? flush(worker, 0, [](void*, ucs_status_t) {}) : nullptr;
    if (!UCS_PTR_IS_PTR(request)) {
        return request == nullptr ? fence(worker) : UCS_PTR_STATUS(request);
    }
    while (status_of(request) == UCS_INPROGRESS) {
        progress(worker);
        progress_all();
    }
    const ucs_status_t status = status_of(request);
    release(request);
    return status;
}

} // namespace

void mend_worker_fence()
{
    const bool has_ucx = find_symbol("opal_common_ucx_thread_enabled") != nullptr;
    for (const dl_phdr_info& library : loaded_objects()) {
        if (has_ucx && std::strstr(library.dlpi_name, "/libopen-pal") != nullptr) {
            rebind_imports(library, [](const char* name) {
                return std::strcmp(name, "ucp_worker_fence") == 0
                           ? reinterpret_cast<void*>(fence_with_progress)
                           : nullptr;
            });
        }
    }
}

} // namespace ucxze::ompi
