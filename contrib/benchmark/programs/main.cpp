// Usage: measure ze|cuda [POINT...]
// Measures the points in order; without any, describes the GPUs. contrib/bench runs it.
#include "contrib/benchmark/programs/sweep.h"

#include <dlfcn.h>

#include <cstdlib>

namespace
{

/// The driver checks that each contender got the UCX that it was meant to.
std::string loaded_ucx()
{
    Dl_info library = {};
    dladdr(dlsym(RTLD_DEFAULT, "ucp_init_version"), &library);
    return library.dli_fname;
}

void measure(std::span<char*> arguments)
{
    std::string memory_api = arguments.empty() ? "" : arguments[0];
    if (memory_api != "ze" && memory_api != "cuda") {
        throw std::invalid_argument("usage: measure ze|cuda [POINT...]");
    }
    std::vector<bench::point> points;
    for (const char* text : arguments.subspan(1)) {
        points.push_back(bench::parse_point(text));
    }
    bool uses_cuda = memory_api == "cuda";
    std::unique_ptr<bench::gpu_memory> gpu =
        uses_cuda ? bench::cuda_memory() : bench::level_zero_memory();
    if (points.empty()) {
        return bench::tell_driver("gpus " + std::to_string(gpu->device_count()) + ' ' +
                                  gpu->device_name());
    }

    alignas(bench::gap_size) std::byte stack[1 << 16];
    bench::arenas memory(*gpu, stack);
    std::unique_ptr<bench::team> processes = bench::join_team();
    bench::tell_driver("ucx " + loaded_ucx());
    bench::sweep(points, *processes, memory, uses_cuda);
}

} // namespace

int main(int count, char** arguments)
{
    try {
        measure(std::span(arguments, count).subspan(1));
        return EXIT_SUCCESS;
    } catch (const std::exception& error) {
        bench::tell_driver(std::string("failed ") + error.what());
        std::_Exit(EXIT_FAILURE); // work may still be in flight
    }
}
