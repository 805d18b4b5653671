// Until the driver starts, no buffer is a GPU's, and calls go straight to MPI.
#include "base/util/log.h"
#include "mpi/interposer/intercept.h"

namespace ucxze::mpi
{
namespace
{

void redirect(entry_point& entry, void* wrapper)
{
    std::atomic_ref(entry.pmpi_target).store(wrapper);
    if (entry.profiler == nullptr) {
        std::atomic_ref(entry.mpi_target).store(wrapper);
    }
}

void attach(entry_point* entry_points)
{
    static calls::wrapper_table wrappers;
    for (const auto add : {add_point_to_point_wrappers, add_packing_wrappers, add_request_wrappers,
                           add_collective_wrappers, add_one_sided_wrappers, add_file_wrappers}) {
        add(wrappers);
    }
    calls::entry_points = entry_points;
    open_gpu_core();
    // A rank without a GPU's memory still votes on the device collectives.
#define UCXZE_REDIRECT(name, wrapper)                                                              \
    redirect(entry_points[size_t(calls::id::name)], wrappers[size_t(calls::id::name)]);
    UCXZE_VOTING_CALLS(UCXZE_REDIRECT)
    UCXZE_REDIRECT(Finalize, finalize)
    new driver_start::listener([entry_points] {
        for (size_t index = 0; index < wrappers.size(); ++index) {
            redirect(entry_points[index], wrappers[index]);
        }
    });
}

} // namespace
} // namespace ucxze::mpi

void ucxze_mpi_attach(ucxze::mpi::entry_point* entry_points)
{
    try {
        ucxze::mpi::attach(entry_points);
    } catch (const std::exception& failure) {
        ucs_error("ucx-ze: some MPI calls will crash on device memory: %s", failure.what());
    }
}
