#include "base/compression_probe.h"

#include "base/runtime.h"
#include "base/trial.h"

#include <set>

namespace ucxze
{
namespace
{

// A buffer that an export has decompressed must never be freed. The driver would give it to the
// application from its reuse cache, bind it compressed again, and still write it as plain memory
// with the CPU. So one stays allocated for each such device, which is then never probed again.
struct decompressing_devices {
    std::mutex mutex;
    std::set<device_uuid> known;

    static decompressing_devices& get()
    {
        static auto& instance = *new decompressing_devices;
        return instance;
    }
};

bool refuses_cpu_mapping(const driver& home, const own_buffer& buffer)
{
    void* mapped = nullptr;
    return home.map_to_host != nullptr &&
           home.map_to_host(home.native_context, buffer.address(), &mapped, nullptr) ==
               incompatible_resource;
}

} // namespace

compression probe_compression(runtime& host, const device& gpu)
{
    decompressing_devices& decompressing = decompressing_devices::get();
    const std::lock_guard lock(decompressing.mutex);
    if (decompressing.known.contains(gpu.uuid)) {
        return compression::hidden;
    }
    // In a pool, the export would decompress the application's chunks too.
    const auto ordinary =
        std::make_shared<own_buffer>(host.memory, allocate_unpooled(gpu, trial::bytes));
    const auto was_decompressed = [&] {
        ordinary->leave_allocated();
        decompressing.known.insert(gpu.uuid);
        return compression::hidden;
    };
    trial test(host);
    test.keep(ordinary);
    // Only recent drivers refuse compressed memory, so the data has the last word.
    const bool is_born_compressed = refuses_cpu_mapping(*gpu.home, *ordinary);
    const dmabuf exported = host.buffers.export_allocation(ordinary->memory());
    if (is_born_compressed && !exported.is_compressed) {
        return was_decompressed();
    }
    std::byte* const imported = test.open(exported, &gpu);
    const uint64_t seed = random_word();

    test.write_pattern(gpu, ordinary->address(), seed);
    if (!test.holds_pattern(gpu, imported, seed)) {
        return compression::hidden;
    }
    if (exported.is_compressed) {
        test.write_pattern(gpu, imported, ~seed);
        return test.holds_pattern(gpu, ordinary->address(), ~seed) ? compression::stated
                                                                   : compression::hidden;
    }
    zeContextEvictMemory(gpu.home->context.get(), gpu.handle, ordinary->address(), trial::bytes);
    test.write_pattern(gpu, ordinary->address(), ~seed);
    return test.holds_pattern(gpu, imported, ~seed) ? compression::none : was_decompressed();
}

} // namespace ucxze
