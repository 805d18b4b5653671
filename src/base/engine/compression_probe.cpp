#include "base/engine/compression_probe.h"

#include "base/util/random.h"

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

bool refuses_cpu_mapping(const ze_driver& driver, const own_buffer& buffer)
{
    void* mapped = nullptr;
    return driver.map_to_host != nullptr &&
           driver.map_to_host(driver.native_context, buffer.address(), &mapped, nullptr) ==
               incompatible_resource;
}

} // namespace

compression probe_compression(const probe_resources& shared, const device& gpu)
{
    decompressing_devices& decompressing = decompressing_devices::get();
    const std::lock_guard lock(decompressing.mutex);
    if (decompressing.known.contains(gpu.uuid)) {
        return compression::hidden;
    }
    // In a pool, the export would decompress the application's chunks too.
    const auto ordinary =
        std::make_shared<own_buffer>(shared.memory, allocate_unpooled(gpu, probe_copy::bytes));
    const auto was_decompressed = [&] {
        ordinary->leave_allocated();
        decompressing.known.insert(gpu.uuid);
        return compression::hidden;
    };
    probe_copy test(shared);
    test.keep(ordinary);
    // Only recent drivers refuse compressed memory, so the data has the last word.
    const bool is_born_compressed = refuses_cpu_mapping(*gpu.driver, *ordinary);
    const dmabuf exported = shared.exports.export_allocation(ordinary->memory());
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
    zeContextEvictMemory(gpu.driver->context.get(), gpu.handle, ordinary->address(),
                         probe_copy::bytes);
    test.write_pattern(gpu, ordinary->address(), ~seed);
    return test.holds_pattern(gpu, imported, ~seed) ? compression::none : was_decompressed();
}

} // namespace ucxze
